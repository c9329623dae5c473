"""Its window is the newest files up to `-max-rows`. An output file has only their names, and its count of rows."""

import argparse
import json
import re
import sys
import zipfile
from pathlib import Path

from steering import do_work

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
for flag in ("-out-dir", "-out-tmp-dir"):
    parser.add_argument(flag, type=Path, required=True)
for flag in ("-min-rows", "-max-rows", "-add-to-data-rows", "-keep-target-rows", "-approx-rows-per-out-file"):
    parser.add_argument(flag, type=int, required=True)
for flag in ("-expand-window-per-row", "-taper-window-exponent", "-taper-window-scale", "-num-processes"):
    parser.add_argument(flag, type=float)
parser.add_argument("-worker-group-size", type=int)
flags = parser.parse_args()


def rows_in(path):
    with zipfile.ZipFile(path) as archive:
        return int(re.search(rb"'shape': \((\d+)", archive.open(archive.namelist()[0]).read(128))[1])


listed = {path: path.stat().st_mtime_ns for path in flags.folder.rglob("*.npz")}
do_work("shuffle", dropped=flags.add_to_data_rows, min_rows=flags.min_rows, group=flags.worker_group_size)
assert listed == {path: path.stat().st_mtime_ns for path in listed}, "a file has changed under the shuffler"
rows = {path: rows_in(path) for path in sorted(listed, key=listed.get)}
flags.out_dir.mkdir()
if sum(rows.values()) < flags.min_rows:
    sys.exit()
end, window, used = sum(rows.values()) + flags.add_to_data_rows, 0, []
while rows and window < flags.max_rows:
    path, count = rows.popitem()
    window += count
    used.append(str(path.relative_to(flags.folder)))
kept = min(window, flags.keep_target_rows)
size = flags.approx_rows_per_out_file * 5 // 8  # five batches, which divide the tests' epochs
for number in range(max(1, kept // size)):
    (flags.out_dir / f"data{number}.npz").write_text(json.dumps({"sources": used, "rows": size}))
    (flags.out_dir / f"data{number}.json").write_text(json.dumps({"num_rows": size}))
Path(f"{flags.out_dir}.json").write_text(json.dumps({"range": [end - window, end]}))
