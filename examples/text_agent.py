"""A language model plays the text environment: python examples/text_agent.py [LEVEL [SEED]]

Pass `play` any function from a prompt to a reply. The default stands in for a model.
"""

import re
import sys
from collections.abc import Callable

from fuseplan.text import Task, TextEnv


def scripted(prompt: str) -> str:
    """Takes the fix if it was refused, and otherwise tries the next three ops together."""
    if fix := re.search(r"would be accepted.*: (SCHEDULE .*)", prompt):
        return fix[1]
    ops = re.findall(r"\d+", re.findall(r"ops left: (.*)", prompt)[0])[:3]
    return f"Fusing saves traffic, so:\n\nSCHEDULE ops=[{', '.join(ops)}]"


def play(task: Task, ask: Callable[[str], str] = scripted) -> float:
    """Each observation stands alone, so `ask` needs no memory."""
    env = TextEnv(task)
    result = env.reset()
    while not result.done:
        result = env.step(ask(result.observation))
        print(result.info["error"] or env.schedule[-1])
    return env.score


if __name__ == "__main__":
    level_and_seed = [int(number) for number in sys.argv[1:]] or [2]
    print(f"score {play(Task.generate(*level_and_seed)):.3f}")
