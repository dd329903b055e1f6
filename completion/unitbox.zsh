#compdef unitbox

local -a before lines
before=("${(@Q)words[2,CURRENT-1]}")
if [[ $PREFIX = --*=* ]]; then
    before+=("${PREFIX%%=*}")
    compset -P 1 '*='
fi
lines=(${(f)"$(@helperdir@/unitbox-complete "${before[@]}" "$PREFIX")"})

case $lines[1] in
:files) _files ;;
:folders) _files -/ ;;
:commands) _command_names -e ;;
*) _describe unitbox lines ;;
esac
