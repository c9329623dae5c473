"""The full check and benchmark of this machine's device, as one JSON file to send back.

    python benchmarks/report.py [--backend B] [--config CFG] [--set KEY=VALUE] [--net NET]... [--out FILE]

It runs `doctor`, compares the device's answers with KataGo's on the tiny nets, and then runs `bench` for each net, with
the config's mix of board sizes and with 19x19 alone. NET is a file, or an architecture to make with random weights.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
NETS = ["b10c384h6nbttflrs", "b11c768h12nbt3tflrs-fson-silu", "b18c384nbt", "b6c96"]
MIXES = {"mixed": [], "19x19": ["bSizes=19", "bSizeRelProbs=1", "allowRectangleProb=0"]}


def run(*command):
    return subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, check=False)


def katafleet_json(*arguments):
    done = run("-m", "katafleet", *arguments, "--json")
    return json.loads(done.stdout) if done.stdout else {"error": done.stderr[-2000:]}


def compare_with_katago(net, backend, folder):
    expected = FIXTURES / "net-answers" / f"net-{net.name.split('.')[0]}.jsonl.gz"
    answers = run("-m", "katafleet", "inspect", expected, "--model", net, "--backend", backend)
    if answers.returncode:
        return f"FAIL: {answers.stderr[-2000:]}"
    (folder / "answers.jsonl").write_text(answers.stdout)
    return run(ROOT / "tools" / "compare-oracle", expected, folder / "answers.jsonl", "--half").stdout.strip()


def checks(options, folder):
    doctor = katafleet_json("doctor", "--backend", options.backend, "--config", options.config)
    yield "doctor", doctor, "ok" if doctor.get("ok") else "FAIL"
    for net in sorted((FIXTURES / "nets").glob("tiny-*")):
        verdict = compare_with_katago(net, options.backend, folder)
        yield net.name, verdict, verdict.splitlines()[-1]


def benches(options, folder):
    for name in options.net or NETS:
        net = Path(name)
        if not net.is_file():
            net = folder / f"{name}.bin"
            run("-m", "katafleet", "model", "new", name, net).check_returncode()
        for mix, keys in MIXES.items():
            settings = [part for key in options.set + keys for part in ("--set", key)]
            settings += ["--config", options.config, "--backend", options.backend, "--seconds", options.seconds]
            result = katafleet_json("bench", "--model", net, *settings)
            summary = f"FAIL: {result['error']}" if "error" in result else f"{result['evals_per_s']:,.0f} evals/s"
            yield f"{Path(name).name}, {mix}", result, summary


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--config", default="mi300x")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--net", action="append")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--no-checks", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("katafleet-report.json"))
    options = parser.parse_args()

    report, failed = {"checks": {}, "benches": {}}, False
    with tempfile.TemporaryDirectory() as folder:
        for part in (benches,) if options.no_checks else (checks, benches):
            for name, result, summary in part(options, Path(folder)):
                print(f"{name}: {summary}", flush=True)
                failed |= summary.startswith("FAIL")
                report[part.__name__][name] = result
                options.out.write_text(json.dumps(report, indent=1))  # after each step, in case a later one hangs
    print(f"wrote {options.out}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
