import { EventEmitter } from 'node:events';
import { chmodSync, lchownSync, readdirSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { StringDecoder } from 'node:string_decoder';
import type { Readable, Writable } from 'node:stream';

import type { Options, SpawnedProcess, SpawnOptions } from '@anthropic-ai/claude-agent-sdk';

import { Process } from '../command.js';
import { Output } from '../output.js';
import type { Sandbox } from '../sandbox.js';

/** Where a sandbox sees the directory of the SDK's own Claude Code. */
const BUNDLED = '/run/claude-code';
const STDERR_BYTES = 2048;

/** Claude Code in a sandbox, so that its file tools see what its commands see. */
export class ClaudeProcess extends EventEmitter implements SpawnedProcess {
  readonly stdin: Writable;
  readonly stdout: Readable;
  readonly stderr = new Output(STDERR_BYTES);
  killed = false;
  exitCode: number | null = null;
  /** Rejects if Loam could not start it. */
  readonly ended: Promise<void>;
  readonly #process: Process;

  constructor(sandbox: Sandbox, { command, args, cwd, env, signal }: SpawnOptions, options: Options) {
    super();
    const binds: string[] = [];
    if (options.pathToClaudeCodeExecutable === undefined) {
      binds.push(`--bind=${dirname(command)}:${BUNDLED}:ro`);
      command = join(BUNDLED, basename(command));
    }
    // The SDK drops, silently, what is mirrored from any other path than this. For a resume it makes its own.
    const config = env.CLAUDE_CONFIG_DIR ?? '';
    if (!sandbox.seesHost) binds.push(`--bind=${config}:${config}`);
    if (process.geteuid?.() === 0) handOver(config, sandbox.mount.owner);

    const variables = Object.entries(env).filter((pair): pair is [string, string] => pair[1] !== undefined);
    const decoder = new StringDecoder();
    this.#process = new Process(
      { ...sandbox.runner, args: [...sandbox.runner.args, ...binds] },
      [command, ...args],
      { cwd, env: { CLAUDE_CODE_TMPDIR: config, ...Object.fromEntries(variables) } },
      {
        stderr: (chunk) => {
          this.stderr.add(chunk);
          options.stderr?.(decoder.write(chunk));
        },
      },
    );
    ({ stdin: this.stdin, stdout: this.stdout } = this.#process.child);
    signal.addEventListener('abort', () => this.kill());
    this.ended = this.#process.ended
      .then((code) => void (this.exitCode = code))
      .finally(() => this.emit('exit', (this.exitCode ??= 1), null));
  }

  kill(): boolean {
    this.#process.stop();
    return (this.killed = true);
  }
}

/** Gives a temporary directory to the user who runs the sandbox's commands. */
function handOver(dir: string, { uid, gid }: { uid: number; gid: number }): void {
  if (uid === 0) return;
  for (const name of [...readdirSync(dir, { recursive: true, encoding: 'utf8' }), '.']) {
    lchownSync(join(dir, name), uid, gid);
  }
  for (let parent = dirname(dir); parent.startsWith(join(tmpdir(), 'claude-resume-')); parent = dirname(parent)) {
    chmodSync(parent, 0o711);
  }
}
