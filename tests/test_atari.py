import ale_py
import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results

from sb3_mrlsq.integrations import atari_emulators
from sb3_mrlsq.integrations.atari import make_atari_vec_env, native_atari

BREAKOUT = "BreakoutNoFrameskip-v4"


def play(env, n_steps, seed=0):
    actions = np.random.default_rng(seed).integers(env.action_space.n, size=(n_steps, env.num_envs))
    return [env.step(row) for row in actions]


def play_one_game(env):
    random, steps = np.random.default_rng(0), []
    env.reset()
    while not steps or "episode" not in steps[-1][3]:
        observations, rewards, dones, infos = env.step(random.integers(env.action_space.n, size=1))
        steps.append((observations[0], rewards[0], dones[0], infos[0]))
    return steps


def summary(steps):
    return [
        (observations.tobytes(), list(rewards), list(dones), [info.get("episode", {}) | {"t": 0} for info in infos])
        for observations, rewards, dones, infos in steps
    ]


@pytest.mark.parametrize(("env_id", "sticky"), [("PongNoFrameskip-v4", 0), ("ALE/Pong-v5", 0.25), ("Pong-v0", 0.25)])
def test_every_family_takes_four_frames_a_step(env_id, sticky):
    env = make_atari_vec_env(env_id, seed=0, max_num_frames_per_episode=40)
    steps = play_one_game(env)
    assert len(steps) == 10
    assert env.settings["repeat_action_probability"] == sticky
    assert (steps[0][0].shape, steps[0][0].dtype) == ((4, 84, 84), np.uint8)
    assert [info["TimeLimit.truncated"] for *_, info in steps] == [False] * 9 + [True]


def test_rewards_lives_and_screens_equal_the_plain_emulator():
    env = make_atari_vec_env(
        "SpaceInvadersNoFrameskip-v4",
        seed=0,
        evaluation=True,
        noop_max=0,
        use_fire_reset=False,
        maxpool=False,
        render_mode="rgb_array",
    )
    env.reset()
    ale = ale_py.ALEInterface()
    ale.setFloat("repeat_action_probability", 0)
    ale.loadROM(ale_py.roms.get_rom_path("space_invaders"))
    ale.reset_game()
    score = 0
    for action in np.random.default_rng(0).integers(6, size=150):
        _, rewards, _, infos = env.step(np.array([action]))
        assert rewards[0] == sum(ale.act(ale.getMinimalActionSet()[action]) for _ in range(4))
        assert infos[0]["lives"] == ale.lives()
        score += rewards[0]
    assert score > 5
    np.testing.assert_array_equal(env.render(), ale.getScreenRGB())


def test_training_sees_lives_and_signs_while_the_monitor_sees_the_game(tmp_path):
    training = play_one_game(make_atari_vec_env("SpaceInvadersNoFrameskip-v4", seed=1, monitor_dir=tmp_path))
    evaluation = play_one_game(make_atari_vec_env("SpaceInvadersNoFrameskip-v4", seed=1, evaluation=True))
    raw_rewards = [step[1] for step in evaluation]
    assert max(raw_rewards) > 1
    assert [step[1] for step in training] == list(np.sign(raw_rewards))
    assert [sum(step[2] for step in steps) for steps in (training, evaluation)] == [3, 1]
    assert not any(step[3]["TimeLimit.truncated"] for step in training)
    assert load_results(str(tmp_path))[["r", "l"]].values.tolist() == [[sum(raw_rewards), len(evaluation)]]


def test_terminal_observations_continue_the_stack_and_only_a_new_game_clears_it():
    steps = play_one_game(make_atari_vec_env(BREAKOUT, seed=0))
    ends = [index for index, step in enumerate(steps) if step[2]]
    assert len(ends) == 5
    for end in ends:
        np.testing.assert_array_equal(steps[end][3]["terminal_observation"][:3], steps[end - 1][0][1:])
    for end in ends[:-1]:
        np.testing.assert_array_equal(steps[end][3]["terminal_observation"], steps[end][0])
    assert [frame.any() for frame in steps[-1][0]] == [False, False, False, True]


def test_evaluate_policy_scores_whole_games():
    class AlwaysFire:
        def predict(self, observations, **_):
            return np.ones(len(observations), dtype=int), None

    results = [
        evaluate_policy(AlwaysFire(), make_atari_vec_env(BREAKOUT, seed=0, evaluation=mode), 1, return_episode_rewards=True)
        for mode in (False, True)
    ]
    assert results[0] == results[1]


def test_seeds_decide_the_games():
    env, games = make_atari_vec_env("ALE/Breakout-v5"), []
    for seed in (2**32 - 1, 3, 2**32 - 1):
        env.seed(seed)
        env.reset()
        games.append(summary(play(env, 60)))
    assert games[0] == games[2] != games[1]


@pytest.mark.parametrize("n_envs", [1, 3])
def test_a_checkpoint_goes_on_exactly_and_stays_short(n_envs, monkeypatch):
    monkeypatch.setattr(atari_emulators, "RESEED_AFTER_STEPS", 300)
    env, restored = (make_atari_vec_env("ALE/Breakout-v5", n_envs, seed=seed) for seed in (0, 1))
    env.reset()
    play(env, 650)
    state = env.get_checkpoint_state()
    lengths = {len(record) for record in state["actions"]}
    assert len(lengths) == n_envs
    assert max(lengths) < 400
    restored.set_checkpoint_state(state)
    assert summary(play(restored, 300, seed=1)) == summary(play(env, 300, seed=1))
    np.testing.assert_array_equal(restored.reset(), env.reset())


def test_a_checkpoint_of_other_games_is_refused():
    env = make_atari_vec_env(BREAKOUT, seed=0)
    env.reset()
    play(env, 20)
    state = env.get_checkpoint_state()
    with pytest.raises(ValueError, match=r"repeat_action_probability=0\.0, but these have repeat_action_probability=0\.25"):
        make_atari_vec_env("ALE/Breakout-v5").set_checkpoint_state(state)
    with pytest.raises(ValueError, match="play differently"):
        env.set_checkpoint_state(state | {"actions": [bytes(20)]})


def test_native_atari_keeps_the_seed_arguments_and_monitor_files(tmp_path):
    arguments = {"max_num_frames_per_episode": 80}
    env = native_atari(make_vec_env("ALE/Breakout-v5", seed=4, env_kwargs=arguments, monitor_dir=str(tmp_path)))
    expected = play_one_game(make_atari_vec_env("ALE/Breakout-v5", seed=4, **arguments))
    np.testing.assert_array_equal([step[0] for step in play_one_game(env)], [step[0] for step in expected])
    assert load_results(str(tmp_path))["l"].tolist() == [20]


def test_env_kwargs_mean_what_they_do_under_sb3_s_wrappers_or_are_refused():
    def build(**env_kwargs):
        return native_atari(make_vec_env("ALE/Breakout-v5", env_kwargs=env_kwargs))

    assert len(play_one_game(build(frameskip=1, max_num_frames_per_episode=80))) == 20
    for key in ("frameskip", "max_episode_steps"):
        with pytest.raises(ValueError, match=key):
            build(**{key: 2})


def test_the_window_shows_the_game(monkeypatch):
    import pygame

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = make_atari_vec_env(BREAKOUT, seed=0, render_mode="human")
    env.reset()
    env.render("human")
    np.testing.assert_array_equal(pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1), env.get_images()[0])
    env.close()


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="CartPole-v1 is not an Atari game"):
        make_atari_vec_env("CartPole-v1")
    with pytest.raises(ValueError, match="no setting 'difficulty'"):
        make_atari_vec_env(BREAKOUT, difficulty=1)
    with pytest.raises(ValueError, match=r"cannot run env_wrapper .*AtariWrapper"):
        native_atari(make_vec_env(BREAKOUT, wrapper_class=AtariWrapper))
    env = make_atari_vec_env(BREAKOUT)
    env.reset()
    with pytest.raises(ValueError, match=r"Actions \[4\]"):
        env.step(np.array([4]))
