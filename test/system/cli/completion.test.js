// Each script runs in its real shell, which is asked what it would offer.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fairlead } from '../../support/cli.js';
import { writeScratchFile } from '../../support/config-files.js';
import { run } from '../../support/namespace.js';

const IN_BASH = `source "$1"; read -ra COMP_WORDS <<< "\${2//=/ = }"; COMP_CWORD=$((\${#COMP_WORDS[@]} - 1))
_fairlead; printf '%s\\n' "\${COMPREPLY[@]}"`;

// zsh completes only in its line editor, so this types the line and a tab into a terminal, and prints the result.
const IN_ZSH = `zmodload zsh/zpty; zpty shell zsh -f -i
zpty -w shell "autoload -U compinit; compinit -u -D; source $1; fairlead() { print -r -- RAN:\\\${@[-1]}:END }; print READY\\$?"
zpty -r shell output '*READY0*'
zpty -w shell "$2"$'\\t'
zpty -r shell output '*RAN:*:END*'; zpty -d shell
print -r -- \${\${output##*RAN:}%%:END*}`;

const SHELLS = {
  bash: (script, line) => run('bash', ['-c', IN_BASH, 'bash', script, line]),
  zsh: (script, line) => run('zsh', ['-f', '-c', IN_ZSH, 'zsh', script, line]),
  fish: (script, line) => run('fish', ['--no-config', '-c', 'source $argv[1]; complete -C $argv[2]', script, line]),
};

const OFFERS = [
  ['fairlead doc', 'doctor'],
  ['fairlead --proxy-m', '--proxy-mode'],
  ['fairlead --proxy-mode nf', 'nftables'],
  ['fairlead --profiling --proxy-mode=ipv', 'ipvs'],
  ['fairlead explain --kubec', '--kubeconfig'],
  ['fairlead completion z', 'zsh'],
];

for (const [shell, complete] of Object.entries(SHELLS)) {
  test(`${shell} completes commands, flags and values`, () => {
    const { stdout, stderr } = fairlead('completion', shell);
    assert.equal(stderr, '');
    const script = writeScratchFile(stdout);
    for (const [line, expected] of OFFERS) {
      const offered = complete(script, line).trim().split('\n');
      const words = offered.map((offer) => offer.replace(/=?(\t.*)?$/, '').replace(/^.*=/, ''));
      assert.deepEqual(words, [expected], line);
    }
  });
}
