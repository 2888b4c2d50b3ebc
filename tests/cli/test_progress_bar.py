import subprocess
import sys

DRAW_A_BAR = """
import multiprocessing, os, sys
from fimjob import progress_bar
progress_bar._DELAY_SECONDS = -1
sys.stderr.isatty = lambda: True
with progress_bar.ProgressBar() as bar:
    bar.on_progress("counting", 0.5)
print(multiprocessing.get_start_method(allow_none=True), flush=True)
os._exit(0)
"""


def test_the_bar_leaves_no_semaphore_and_does_not_set_the_multiprocessing_start_method():
    process = subprocess.run([sys.executable, "-c", DRAW_A_BAR], check=True, capture_output=True, text=True)
    assert "counting" in process.stderr
    assert "semaphore" not in process.stderr
    assert process.stdout == "None\n"
