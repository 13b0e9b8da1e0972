# Completion of loam for bash.
_loam() {
    local line=${COMP_LINE:0:COMP_POINT} words offer
    # COMP_WORDS is split at "@", ":" and "=" too.
    read -a words <<<"$line"
    [[ $line == *[^\\][[:space:]] ]] && words+=("")
    # Bash replaces only what follows the last of those, which is $2.
    local kept=${words[-1]%"$2"}
    COMPREPLY=()
    while IFS=$'\t' read -r offer _; do
        case $offer in
        :files) compopt -o default && continue ;;
        *:) compopt -o nospace ;;
        esac
        COMPREPLY+=("${offer#"$kept"}")
    done < <("${1/#\~\//$HOME/}" __complete -- "${words[@]:1}" 2>/dev/null)
}
complete -F _loam loam
