#!/usr/bin/env bash
# Lets four agents try one task on forks of a sandbox, runs the tests in each, and merges the one that passes.
# Usage: best-of-four.sh [SANDBOX]. It needs loam, git and npm on the PATH, and no network.
set -euo pipefail
sandbox=${1:-best-of-four}
export GIT_{AUTHOR,COMMITTER}_NAME=agent GIT_{AUTHOR,COMMITTER}_EMAIL=agent@example.com
export npm_config_{audit,fund,update_notifier}=false npm_config_offline=true npm_config_cache=/scratch/npm

# inside SANDBOX runs the script on its input in that sandbox's /workspace.
inside() { loam run "$1" -- sh -e; }

echo "# A project whose test fails, and a package that stands in for a registry's"
loam status >/dev/null 2>&1 || loam daemon --detach
loam create "$sandbox"
inside "$sandbox" <<'EOF'
mkdir vendor /scratch/package
echo '{"name": "unaccent", "version": "1.0.0"}' >/scratch/package/package.json
printf '%s\n' 'module.exports = s => s.normalize("NFD").replace(/\p{M}/gu, "")' >/scratch/package/index.js
tar -C /scratch -czf vendor/unaccent.tgz package
echo '{"name": "slug", "version": "1.0.0"}' >package.json
echo 'module.exports = s => s' >slug.js
echo 'require("assert").equal(require("./slug")("Crème Brûlée"), "creme-brulee")' >test.js
echo node_modules >.gitignore
git init --quiet --initial-branch main
git add . && git commit --quiet --message "Add a test of slugs"
EOF

# agent N FORK stands in for a model. Each commits its attempt, and notes what it tried.
agent() {
    local attempts=(
        's.toLowerCase()'
        's.toLowerCase().replace(/ /g, "-")'
        'require("unaccent")(s).toLowerCase().replace(/ /g, "-")'
        's.toLowerCase().replace(/[^a-z]/g, "-")'
    )
    ATTEMPT=${attempts[$1]} inside "$2" <<'EOF'
echo "module.exports = s => $ATTEMPT" >slug.js
if grep -q unaccent slug.js; then npm install --silent ./vendor/unaccent.tgz </dev/null; fi
git add . && git commit --quiet --message "Make slugs"
echo "slugs: $ATTEMPT" >>/memories/notes.md
EOF
}

echo "# Four forks, each with its own copy of the memories, work at once"
loam fork "$sandbox" "$sandbox-try" --count 4 --memories fork
forks=("$sandbox"-try-{1..4})
jobs=()
for i in "${!forks[@]}"; do
    agent "$i" "${forks[i]}" &
    jobs+=($!)
done
for job in "${jobs[@]}"; do wait "$job"; done

echo "# Meanwhile the original moves on"
inside "$sandbox" <<<'echo "Release on Friday." >TODO'

echo "# The tests choose"
winner=
for fork in "${forks[@]}"; do
    if loam run "$fork" -- node test.js 2>/dev/null; then
        echo "$fork passes"
        winner=${winner:-$fork}
    else
        echo "$fork fails"
    fi
done
: "${winner:?no fork passes}"

echo "# Its files, commit, dependency and notes come back"
loam diff "$winner" --stat --exclude .git
loam merge "$winner" "$sandbox" --memories
for fork in "${forks[@]}"; do loam rm "$fork"; done
inside "$sandbox" <<<'node test.js && git log --format=%s && cat TODO /memories/notes.md'
