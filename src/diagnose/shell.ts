/** A command line that any POSIX shell splits into exactly these words. */
export function commandLine(...words: readonly (string | number)[]): string {
  return words.map((word) => quote(String(word))).join(' ');
}

function quote(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

/** `path` is under /proc/sys. sysctl swaps dots and slashes, so that a link may have a dot in its name. */
export const sysctlName = (path: string): string => path.replace(/[./]/g, (sign) => (sign === '.' ? '/' : '.'));

export const setSysctl = (path: string, value: number): string =>
  commandLine('sysctl', '-w', `${sysctlName(path)}=${value}`);
