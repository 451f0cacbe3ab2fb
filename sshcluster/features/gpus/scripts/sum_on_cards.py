"""sum_on_cards.py COUNT: has torch compute a sum on each visible GPU, and says what failed."""

import json
import sys

import torch


def problem_on(number: int) -> str:
    try:
        total = int(torch.arange(1001, device=f"cuda:{number}").sum())
    except Exception as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return "" if total == 500500 else f"the sum came out as {total}"


cuda = torch.version.cuda
problems = [problem_on(number) for number in range(int(sys.argv[1]) if cuda else 0)]
answer = {"torch": str(torch.__version__), "cuda": cuda, "problems": problems}
sys.stdout.write(f"\nsshcluster-answer {json.dumps(answer)}\n")
