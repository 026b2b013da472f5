from ..failure import USAGE, Failure
from ..main import Arguments, Parser

_SCRIPTS = {
    "bash": r"""
_portside() {
    local words
    read -ra words <<<"${COMP_LINE:0:COMP_POINT}"
    [[ ${COMP_LINE:COMP_POINT-1:1} == ' ' ]] && words+=('')
    local program=${words[0]/#\~\//$HOME/}
    mapfile -t COMPREPLY < <("$program" completion --words "${words[@]:1}" 2>/dev/null)
    # bash ends a word at a colon or an equals sign, as in addon:rust
    [[ ${words[-1]} == *[:=]* ]] && COMPREPLY=("${COMPREPLY[@]##*[:=]}")
    return 0
}
complete -o default -F _portside portside
""",
    "zsh": r"""
_portside() {
    local -a found typed=("${(@Q)words[1,CURRENT-1]}" "${(Q)PREFIX}")
    local program=${typed[1]/#\~\//$HOME/}
    found=(${(f)"$($program completion --words "${(@)typed[2,-1]}" 2>/dev/null)"})
    (( $#found )) && compadd -a found || _files
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }
compdef _portside portside
""",
    "fish": r"""
function __portside_offers
    set -l before (commandline -opc)
    set -l typed (commandline -ct | string trim -l -c \'\")
    set -g __portside_found (portside completion --words $before[2..-1] "$typed" 2>/dev/null)
    set -q __portside_found[1]
end
complete -c portside -n __portside_offers -f -a '$__portside_found'
""",
}


def configure(parser: Parser) -> None:
    parser.does(complete, data=False).set_defaults(separator="--words")
    parser.add_argument("shell", nargs="?", choices=list(_SCRIPTS))
    parser.epilog = (
        'In ~/.bashrc or ~/.zshrc: eval "$(portside completion SHELL)". '
        "In fish: portside completion fish | source"
    )


def complete(arguments: Arguments) -> None:
    if arguments.rest is not None:
        from ..completion import candidates

        print("".join(f"{word}\n" for word in candidates(arguments.rest)), end="")
    elif arguments.shell:
        print(_SCRIPTS[arguments.shell].strip())
    else:
        raise Failure("Name your shell: portside completion bash, zsh or fish", USAGE)
