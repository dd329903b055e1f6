# bash completion for unitbox(1)
# shellcheck shell=bash

_unitbox() {
    local current=$2 before=("${COMP_WORDS[@]:1:COMP_CWORD-1}") line kind
    COMPREPLY=()
    [[ ${COMP_WORDS[COMP_CWORD]} != = ]] || before+=('=')

    while IFS= read -r line; do
        case $line in
        :files) kind='file' ;;
        :folders) kind='directory' ;;
        :commands) kind='command' ;;
        *)
            [[ $line != "$current"* ]] || COMPREPLY+=("${line%%:*}")
            continue
            ;;
        esac
        compopt -o filenames
        mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -A "$kind" -- "$current")
    done < <(@helperdir@/unitbox-complete "${before[@]}" "$current")
}

complete -F _unitbox unitbox
