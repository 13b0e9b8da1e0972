#compdef loam
_loam() {
    local line word meaning
    local -a whole stems
    for line in "${(@f)$(${~words[1]} __complete -- "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)}"; do
        word=${line%%$'\t'*} meaning=${line#*$'\t'}
        case $word in
        "") ;;
        :files)
            compset -P '-*='
            _files
            return
            ;;
        *:) stems+=("$word") ;;
        *) whole+=("$word${meaning:+:$meaning}") ;;
        esac
    done
    compadd -S '' -a stems || _describe loam whole
}

if [[ $funcstack[1] == _loam ]]; then
    _loam "$@"
else
    compdef _loam loam
fi
