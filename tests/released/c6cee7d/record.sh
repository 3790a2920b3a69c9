#!/usr/bin/env bash
# record.sh RELEASE
# Writes project/runs, archive and interface.json with the checkout RELEASE. It needs Docker.
set -euo pipefail
release=$(cd "${1:?name a checkout of the release, with its .venv}" && pwd -P)
here=$(cd "$(dirname "$0")" && pwd -P)
top=$(cd "$(mktemp -d)" && pwd -P)
work=$top/project
trap 'rm -rf "$top"' EXIT
cp -R "$here/project" "$work"
cd "$work"
rm -rf runs
PATH=$release/.venv/bin:$PATH

exits() {
    local expected=$1 name=$2 status=0
    shift 2
    replicheck "$@" --out "runs/$name" || status=$?
    [ "$status" = "$expected" ] || { echo "$name exited $status, not $expected" >&2 && exit 1; }
}

python "$here/../interface.py" "$release" >"$here/interface.json"

# The branch main has the JAX before that of the working tree.
sed -i s/jax==0.12.1/jax==0.12.0/ pyproject.toml
git init --quiet --initial-branch main
git add .
git -c user.name=team -c user.email=team@example.org commit --quiet --message "The baseline"
cp "$here/project/pyproject.toml" .

# The first release's private stack, with a base of one file. Only the archive's index is kept.
base=released-base:1
tar -c waivers.toml | docker import - "$base"
trap 'rm -rf "$top"; docker rmi "$base"' EXIT
REPLICHECK_CACHE=$top/cache replicheck stacks archive "$top/archive" team \
    --cases "$here/../project/cases" --runtime docker --base-image "$base"
rm -rf "$here/archive"
mkdir "$here/archive"
cp -R "$top/archive/locks" "$top/archive/bases" "$here/archive"
(cd "$top/archive" && find . -type f -printf '%P\n' | LC_ALL=C sort) >"$here/archive/files.txt"

exits 1 sweep sweep --suite jax --stack jax --only reduce_window --budget 0
exits 0 check-agrees check
exits 1 check-differs check fit.py --stack current
exits 0 gate gate main:pyproject.toml pyproject.toml mean

cache=$(replicheck stacks list | sed -n 's/^Cache: //p')
find runs -type f -exec grep -Il . {} + | xargs -d '\n' sed -i \
    -e "s|$work|@PROJECT@|g" -e "s|$cache|@CACHE@|g" \
    -e "s|${TMPDIR:-/tmp}/replicheck-[a-z0-9_]*|@SCRATCH@|g"
rm -rf "$here/project/runs"
cp -R runs "$here/project"
