"""``make demo``: linear MRLS-Q against Adam-Q on CartPole, on the same features."""

import warnings

from matplotlib.figure import Figure
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes

from sb3_mrlsq import MRLSDQN
from sb3_mrlsq.common.storage.atomic import atomic_write

PLOT = "demo.png"
EPISODES = 100
LONGEST_EPISODE = 200


def main() -> None:
    # The paper's task is v0, which Gymnasium calls out of date.
    warnings.filterwarnings("ignore", message=".*(CartPole-v0 is out of date|rich is experimental)")
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots(
        subplot_kw={"xlabel": "episode", "ylabel": "return", "title": "CartPole-v0, RBF features, one seed"}
    )
    for name, head in (("MRLS-Q", "rls"), ("Adam-Q", "adam")):
        print(f"{name}: training for {EPISODES} episodes")
        model = MRLSDQN("RbfPolicy", "CartPole-v0", head=head, stats_window_size=EPISODES, seed=0)
        model.learn(EPISODES * LONGEST_EPISODE, StopTrainingOnMaxEpisodes(EPISODES + 1), progress_bar=True)
        returns = [episode["r"] for episode in model.ep_info_buffer or ()]
        print(f"{name}: mean return {sum(returns) / len(returns):.0f}, and {sum(returns[-20:]) / 20:.0f} over the last 20")
        axes.plot(range(1, len(returns) + 1), returns, label=name)
    axes.legend()
    with atomic_write(PLOT) as file:
        figure.savefig(file, format="png", dpi=120)
    print(f"Saved {PLOT}")


if __name__ == "__main__":
    main()
