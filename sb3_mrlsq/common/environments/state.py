"""
Capturing and restoring environments.

An environment is a chain of wrappers, and its state is their attributes. These are pickled together, so that objects which
they share stay shared. A ``VecEnv`` that holds no Gymnasium environments can offer ``get_checkpoint_state()`` and
``set_checkpoint_state(state)``.
"""

import inspect
import io
import pickle
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from sb3_mrlsq.common.environments.remote import call_on, can_reach

# These belong to the process or to how the user set the environment up, not to the run.
_NOT_STATE = {
    *("spec", "_cached_spec", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs"),
    *("metadata", "_metadata", "render_mode", "results_writer", "t_start", "ale"),
}
_NOT_VEC_STATE = {*_NOT_STATE, "venv", "class_attributes", "training"}


class UncapturableError(Exception):
    """The environment's state cannot be read or put back."""


def _chain(env: Any) -> list[Any]:
    layers = [env]
    while isinstance(layers[-1], (gym.Wrapper, VecEnvWrapper)):
        layers.append(layers[-1].env if isinstance(layers[-1], gym.Wrapper) else layers[-1].venv)
    return layers


def _identity(layers: list[Any]) -> list[str]:
    spec = vars(layers[-1]).get("spec") if layers else None
    # Importing rl-zoo3 swaps Gymnasium's time limit for a subclass with the same state.
    names = [type(layer).__name__.replace("PatchedTimeLimit", "TimeLimit") for layer in layers]
    return names + ([spec.id] if spec else [])


def _is_state(layer: Any, name: str, value: Any) -> bool:
    is_code = inspect.isroutine(value) or isinstance(value, (type, partial)) or type(value).__module__.startswith("pygame")
    return not is_code and name not in (_NOT_VEC_STATE if isinstance(layer, VecEnv) else _NOT_STATE)


def _dump(layers: list[Any]) -> dict[str, Any]:
    places = {id(layer): place for place, layer in enumerate(layers)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if isinstance(value, gym.utils.EzPickle) and id(value) not in places:
                raise pickle.PicklingError(f"pickle would build a new {type(value).__name__}, without its state")
            return places.get(id(value))

    attributes = [{name: value for name, value in vars(layer).items() if _is_state(layer, name, value)} for layer in layers]
    emulators = [layer.ale.cloneState(include_rng=True) for layer in layers[-1:] if "ale" in vars(layer)]
    file = io.BytesIO()
    Pickler(file).dump((attributes, emulators))
    return {"layers": _identity(layers), "pickle": file.getvalue()}


def _load(layers: list[Any], state: dict[str, Any]) -> None:
    if state["layers"] != _identity(layers):
        raise UncapturableError(f"it was {' > '.join(state['layers'])}, and is now {' > '.join(_identity(layers))}")

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return layers[place]

    attributes, emulators = Unpickler(io.BytesIO(state["pickle"])).load()
    for layer, values in zip(layers, attributes, strict=True):
        vars(layer).update(values)
    for emulator in emulators:
        layers[-1].ale.restoreState(emulator)


def _attempt(env: gym.Env, function: Any, *args: Any) -> Any:
    """A failure comes back as a value: an exception would end a worker process."""
    try:
        return function(_chain(env), *args)
    except Exception as error:
        return UncapturableError(str(error))


def _on_each(base: VecEnv, function: Any, arguments: list[tuple]) -> list[Any]:
    if not can_reach(base):
        raise UncapturableError(f"the environments of this {type(base).__name__} cannot be reached")
    results = [call_on(base, index, _attempt, function, *args) for index, args in enumerate(arguments)]
    for result in results:
        if isinstance(result, UncapturableError):
            raise result
    return results


def capture_environment(env: VecEnv) -> dict[str, Any]:
    *wrappers, base = _chain(env)
    try:
        own = (
            base.get_checkpoint_state()
            if hasattr(base, "get_checkpoint_state")
            else _on_each(base, _dump, [()] * env.num_envs)
        )
        return {"base": type(base).__name__, "own": own, "wrappers": _dump(wrappers)}
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UncapturableError(str(error)) from error


def restore_environment(env: VecEnv, state: dict[str, Any]) -> None:
    *wrappers, base = _chain(env)
    if hasattr(base, "set_checkpoint_state") and state["base"] == type(base).__name__:
        base.set_checkpoint_state(state["own"])
    elif isinstance(state["own"], list):
        # Resetting uses up the seeds that are waiting, and creates whatever an environment creates late.
        base.reset()
        _on_each(base, _load, [(part,) for part in state["own"]])
    else:
        raise UncapturableError(f"it was a {state['base']}, and is now a {type(base).__name__}")
    _load(wrappers, state["wrappers"])
