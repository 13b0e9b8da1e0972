# Completion of loam for fish.
function __loam_offers
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l partial (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex '^~/' "$HOME/" -- $words[1])
    set -l offers ($program __complete -- $words[2..-1] "$partial" 2>/dev/null)
    if string match --quiet ':files*' -- $offers
        # Fish completes files for a command that it does not know.
        complete --do-complete "__loam_files $partial"
    else
        string join \n -- $offers
    end
end

complete --command loam --no-files --arguments '(__loam_offers)'
