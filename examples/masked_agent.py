"""A masked agent that learns: python examples/masked_agent.py [PROBLEM]

The policy is a softmax over a linear score of each allowed action's features, trained by the
cross-entropy method. It needs the extra `gym`.
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np

from fuseplan.gym import ACTION_FEATURES


def episode(env: gymnasium.Env, weights: np.ndarray, rng: np.random.Generator) -> float:
    """Plays one episode and returns minus its latency over the simple bound."""
    observation, _ = env.reset()
    total, ended = 0.0, False
    while not ended:
        _, _, actions = env.split(observation)
        scores = actions @ weights + rng.gumbel(size=len(actions))
        action = np.where(env.action_masks(), scores, -np.inf).argmax()
        observation, reward, ended, _, _ = env.step(action)
        total += reward
    return total


def train(env: gymnasium.Env, rng: np.random.Generator, generations: int = 8) -> np.ndarray:
    mean, spread = np.zeros(len(ACTION_FEATURES)), 50.0
    for _ in range(generations):
        tried = rng.normal(mean, spread, size=(32, len(mean)))
        returns = [episode(env, weights, rng) for weights in tried]
        elite = tried[np.argsort(returns)[-8:]]
        mean, spread = elite.mean(axis=0), elite.std(axis=0) + 5
    return mean


if __name__ == "__main__":
    problem = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("attention_block.json")
    env = gymnasium.make("fuseplan/Schedule-v0", graph=problem, render_mode="ansi")
    rng = np.random.default_rng(0)
    for name, weights in ("random", np.zeros(len(ACTION_FEATURES))), ("trained", train(env, rng)):
        print(f"{name} return {np.mean([episode(env, weights, rng) for _ in range(20)]):.4f}")
    print(env.render())
