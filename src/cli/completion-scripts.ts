import type { Flag } from '../config/flags.js';

type NamedFlag = readonly [name: string, flag: Flag];

export interface Completions {
  readonly proxyFlags: readonly NamedFlag[];
  readonly commands: readonly {
    readonly name: string;
    readonly summary: string;
    readonly flags: readonly NamedFlag[];
    /** What its operand may be. */
    readonly words: readonly string[];
  }[];
}

export const SCRIPT_WRITERS = new Map([
  ['bash', bashScript],
  ['zsh', zshScript],
  ['fish', fishScript],
]);

const takesValue = ({ type }: Flag): boolean => type.bare === undefined;
const takesPath = ({ type }: Flag): boolean => type.name === 'path';
const firstSentence = ({ help }: Flag): string => help.replace(/\.(?: .*|$)/s, '');

/** A word in single quotes, which all three shells read alike as long as it holds no backslash. */
function quoted(word: string): string {
  return `'${word.replaceAll("'", `'"'"'`)}'`;
}

function bashBranch(pattern: string, flags: readonly NamedFlag[], words: readonly string[]): string {
  const values = flags
    .filter(([, flag]) => takesValue(flag))
    .map(([name, flag]) => {
      const names = [`--${name}`, ...(flag.short ? [`-${flag.short}`] : [])].join('|');
      const offer = takesPath(flag) ? 'compopt -o default' : `words=${quoted(flag.type.choices?.join(' ') ?? '')}`;
      return `        ${names}) ${offer} ;;`;
    });
  const names = quoted(flags.map(([name]) => `--${name}`).join(' '));
  return [
    `    ${pattern})`,
    '      case $previous in',
    ...values,
    `        *) if [[ $current == -* ]]; then words=${names}`,
    `           elif ((COMP_CWORD == ${pattern === '*' ? 1 : 2})); then words=${quoted(words.join(' '))}; fi ;;`,
    '      esac ;;',
  ].join('\n');
}

function bashScript({ proxyFlags, commands }: Completions): string {
  const commandNames = commands.map(({ name }) => name);
  return `_fairlead() {
  local current=\${COMP_WORDS[COMP_CWORD]} previous=\${COMP_WORDS[COMP_CWORD-1]} words=
  # Bash splits --flag=value into three words.
  [[ $current == = ]] && current=
  [[ $previous == = ]] && previous=\${COMP_WORDS[COMP_CWORD-2]}
  case \${COMP_WORDS[COMP_CWORD > 1]} in
${commands.map(({ name, flags, words }) => bashBranch(name, flags, words)).join('\n')}
${bashBranch('*', proxyFlags, commandNames)}
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -F _fairlead fairlead`;
}

function zshArguments(flags: readonly NamedFlag[], operand: string): string {
  const specs = flags.map(([name, flag]) => {
    const help = `[${firstSentence(flag).replace(/[[\]]/g, '\\$&')}]`;
    const action = takesPath(flag) ? '_files' : flag.type.choices ? `(${flag.type.choices.join(' ')})` : ' ';
    return takesValue(flag) ? `*--${name}=${help}:${name}:${action}` : `--${name}${help}`;
  });
  return `_arguments ${[...specs, operand].map(quoted).join(' \\\n        ')}`;
}

function zshScript({ proxyFlags, commands }: Completions): string {
  const branches = commands.map(({ name, flags, words }) => {
    const operand = `*:operand:(${words.join(' ')})`;
    return `    ${name})\n      shift words; (( CURRENT-- ))\n      ${zshArguments(flags, operand)} ;;`;
  });
  const described = commands.map(({ name, summary }) => `${name}\\:"${summary}"`).join(' ');
  return `#compdef fairlead
_fairlead() {
  case \${words[CURRENT > 2 ? 2 : 1]} in
${branches.join('\n')}
    *)
      ${zshArguments(proxyFlags, `1:command:((${described}))`)} ;;
  esac
}
if [[ $funcstack[1] == _fairlead ]]; then _fairlead "$@"; else compdef _fairlead fairlead; fi`;
}

function fishFlags(condition: string, flags: readonly NamedFlag[]): string[] {
  return flags.map(([name, flag]) => {
    const value = takesPath(flag) ? '-r -F' : `-x -a ${quoted(flag.type.choices?.join(' ') ?? '')}`;
    const parts = [`-l ${name}`, flag.short && `-s ${flag.short}`, takesValue(flag) && value].filter(Boolean);
    return `complete -c fairlead -n ${quoted(condition)} ${parts.join(' ')} -d ${quoted(firstSentence(flag))}`;
  });
}

function fishScript({ proxyFlags, commands }: Completions): string {
  const noCommand = `not __fish_seen_subcommand_from ${commands.map(({ name }) => name).join(' ')}`;
  const commandLines = commands.flatMap(({ name, summary, flags, words }) => {
    const inCommand = `__fish_seen_subcommand_from ${name}`;
    return [
      `complete -c fairlead -n __fish_is_first_arg -a ${name} -d ${quoted(summary)}`,
      ...words.map((word) => `complete -c fairlead -n ${quoted(inCommand)} -a ${word}`),
      ...fishFlags(inCommand, flags),
    ];
  });
  return ['complete -c fairlead -f', ...fishFlags(noCommand, proxyFlags), ...commandLines].join('\n');
}
