#!/usr/bin/env python3
"""Runs clang-tidy once on each file in a build folder's compilation database. Usage: tidy.py FOLDER JOBS"""
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main(folder: Path, jobs: int) -> int:
    # clang-tidy would check a file again for each target that builds it.
    commands = {entry["file"]: entry for entry in json.loads((folder / "compile_commands.json").read_text())}
    database = folder / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(commands.values())))

    def passes(file: str) -> bool:
        result = subprocess.run(["clang-tidy", "--quiet", "-p", database, file], capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    slowest_first = sorted(commands, key=lambda file: "/Unity/" not in file)
    with ThreadPoolExecutor(jobs) as pool:
        failures = list(pool.map(passes, slowest_first)).count(False)
    print(f"clang-tidy: {failures} of {len(commands)} translation units have findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
