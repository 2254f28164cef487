"""
Recursive least squares for a linear head. Equation numbers are those of Zhang, Song and Meng (2021).

Shapes: M samples, N features, A outputs. The head is A x N, as torch stores it. A trailing underscore marks a function
that changes its first arguments in place.
"""

import torch as th

# Keeps the matrix invertible in float32 however large or collinear the features are.
RELATIVE_RIDGE = 1e-3
# Smallest singular value of P's square root, relative to its bound: a little above float64's resolution.
RELATIVE_FLOOR = 1e-14


def mean_feature_step_(
    head: th.Tensor, root: th.Tensor, features: th.Tensor, gradient: th.Tensor, forgetting: float, k: float, l1: float
) -> th.Tensor:
    """
    Apply the paper's rule and return the norm of its gain vector, ``k v / d``.

    P is held as ``root @ root.T`` (Potter's form), so rounding cannot make it asymmetric or indefinite.

    :param head: A x N
    :param root: N x N, float64
    :param features: M x N
    :param gradient: A x N, of half the mean squared TD error
    """
    n_outputs = len(head)
    mean = features.mean(0, keepdim=True)  # (25)
    # Stacked, so that the N x N matrix is read twice in all.
    times_root = th.cat((mean, gradient, head.sign())).to(root.dtype) @ root
    times_p = times_root @ root.T
    f, v = times_root[0], times_p[0]  # (28)
    d = th.dot(f, f).mul_(k).add_(forgetting)  # (29)
    gain = v * (k / d)
    sign_times_new_p = th.addr(times_p[1 + n_outputs :], times_root[1 + n_outputs :] @ f, gain, alpha=-1)
    head.sub_(th.addcdiv(sign_times_new_p.mul_(l1 / forgetting), times_p[1 : 1 + n_outputs], d))  # (43)
    shrink = f / (forgetting / d).sqrt_().add_(1)
    root.addmm_(gain[:, None], shrink[None], beta=forgetting**-0.5, alpha=-(forgetting**-0.5))  # (27)
    return th.linalg.vector_norm(gain)


def bound_root_(root: th.Tensor, alpha: float) -> None:
    """Limit P's eigenvalues to ``alpha``. With forgetting, they grow without end along features that never vary."""
    directions, scales, _ = th.linalg.svd(root)
    th.mul(directions, scales.clamp_(RELATIVE_FLOOR * alpha**0.5, alpha**0.5), out=root)


def forget_information_(information: th.Tensor, recent: th.Tensor, decay: float, alpha: float) -> None:
    """
    Exponential resetting of P's inverse: old data fade towards the prior ``I / alpha``, so P never exceeds ``alpha I``.

    :param information: N x N, float64
    :param recent: N x N, what the samples since the last call add
    :param decay: the forgetting factor to the power of the number of updates since the last call
    """
    information.mul_(decay).add_(recent)
    information.diagonal().add_((1 - decay) / alpha)


def invert_information(information: th.Tensor) -> th.Tensor:
    """P from its inverse (N x N), with a small relative ridge."""
    ridged = information.clone()
    ridged.diagonal().add_(RELATIVE_RIDGE * information.diagonal().mean())
    # The ridge guarantees a factor, and checking for one would make a GPU wait.
    return th.cholesky_inverse(th.linalg.cholesky_ex(ridged).L)


def full_covariance_step_(head: th.Tensor, p: th.Tensor, features: th.Tensor, gradient: th.Tensor, l1: float) -> th.Tensor:
    """
    Equation 43 for a P that holds every sample's features. Returns the share ``1 / d`` of the step that was taken.

    The paper's d measures P along the mean feature. Here it is measured along the step itself, which keeps a stale P from
    overshooting the batch's least-squares solution.
    """
    step = gradient @ p
    slope = th.dot(gradient.view(-1), step.view(-1))
    # A sample moves one of the outputs, so the mean over all of them estimates the curvature.
    curvature = th.nn.functional.linear(features, step).square_().mean()
    share = slope.div_(curvature.add_(slope).clamp_(min=1e-30))
    head.addcmul_(step, share, value=-1)
    if l1:
        head.addmm_(head.sign(), p, alpha=-l1)
    return share


def normalize_by_batch_mean(hidden: th.Tensor, nu: float = 1e-12) -> th.Tensor:
    """Equation 44: divide the last hidden layer (M x N) by the mean size of all its entries."""
    # The paper's are never negative. If others were averaged with their signs, the divisor could reverse every preference.
    return hidden / (hidden.abs().mean() + nu)
