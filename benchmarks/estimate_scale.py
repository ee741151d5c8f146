"""The time and memory of `voicecache estimate --head-start` on a file and on ten times as much.

Each copy has its own subjects and its own spelling, so that no copy repeats another's phrases.
"""

import argparse
import json
import os
import string
import subprocess
import sys
import tempfile
from pathlib import Path


def multiplied(source: Path, target: Path, times: int) -> None:
    with target.open("w", encoding="utf-8") as out:
        for copy in range(times):
            letters = string.ascii_lowercase
            spelling = str.maketrans(letters, letters[copy:] + letters[:copy])
            for line in source.read_text(encoding="utf-8").splitlines():
                call = json.loads(line)
                call["subject"] = f"{copy} {call.get('subject', call['call'])}"
                for message in call["messages"]:
                    message["content"] = (message["content"] or "").translate(spelling)
                out.write(json.dumps(call) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="chat JSONL")
    source = parser.parse_args().file
    print("| Size | File, MB | CPU time, s | Peak memory, MB |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calls.jsonl")
        for times in (1, 3, 10):
            multiplied(source, path, times)
            command = [sys.executable, "-m", "voicecache", "estimate", str(path), "--head-start"]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise SystemExit("voicecache estimate failed")
            size, seconds = path.stat().st_size / 1e6, usage.ru_utime + usage.ru_stime
            print(f"| {times}× | {size:.0f} | {seconds:.1f} | {usage.ru_maxrss / 1000:.0f} |")


if __name__ == "__main__":
    main()
