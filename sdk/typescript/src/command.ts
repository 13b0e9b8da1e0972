import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';

import { LoamError, parseError } from './error.js';
import { Output } from './output.js';

const DEFAULT_TIMEOUT_MS = 120_000;
/** The longest delay that setTimeout takes. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;
const DEFAULT_OUTPUT_BYTES = 1 << 20;
const COMPLAINT_BYTES = 4096;
/** How long a stopped command gets before `loam run` is killed. */
const STOP_GRACE_MS = 10_000;

/** On stderr, this parts what Loam and the container engine say from what the command says. */
const STARTED = '\u001e';

// The first process in the sandbox. It reads the command from stdin, which keeps variables out of
// the host's process list. It stays the command's parent, so SIGTERM ends it, and with it the whole
// namespace, whatever the command ignores. Only as process 1 does it need a handler for that.
const LAUNCHER = `nl='
'
IFS= read -r script || exit
printf '\\036' >&2
if [ $$ = 1 ]; then trap 'exit 143' TERM; exec 3<&0; (eval "$script") <&3 3<&- & wait $!; else (eval "$script"); fi
exit`;

/** A line for /bin/sh, or a program and its arguments. */
export type Command = string | readonly string[];

export interface StartOptions {
  /** The default is /workspace, where a relative one starts too. */
  cwd?: string;
  env?: Record<string, string>;
}

export interface ExecOptions extends StartOptions {
  stdin?: string | Uint8Array;
  /** Counted from when the command starts, so without the pull of an image. The default is two minutes. */
  timeoutMs?: number;
  /** For each of stdout, stderr and output; past it the middle is left out. The default is 1 MiB. */
  maxOutputBytes?: number;
  /** Stops the command, and then rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface ExecResult {
  stdout: string;
  stderr: string;
  /** Both, in the order in which they arrived. */
  output: string;
  /** As a shell gives it: 128 plus the number of a fatal signal. */
  exitCode: number;
  timedOut: boolean;
  truncated: boolean;
}

/** How to start `loam run`, up to its `--`. */
export interface Runner {
  program: string;
  args: string[];
  env: NodeJS.ProcessEnv;
}

function quote(word: string): string {
  if (word.includes('\0')) throw new LoamError('usage', 'a command or its variable holds a NUL byte; remove it');
  return `'${word.replaceAll("'", `'\\''`).replaceAll('\n', `'"$nl"'`)}'`;
}

function script(command: Command, { cwd, env = {} }: StartOptions): string {
  const steps = cwd ? [`cd -- ${quote(cwd)}`] : [];
  for (const [name, value] of Object.entries(env)) {
    if (!/^[A-Za-z_]\w*$/.test(name)) {
      throw new LoamError('usage', `${JSON.stringify(name)} cannot name a variable; use letters, digits and _`);
    }
    steps.push(`export ${name}=${quote(value)}`);
  }
  const words = typeof command === 'string' ? ['/bin/sh', '-c', '--', command] : command;
  return [...steps, `exec ${words.map(quote).join(' ')}`].join(' && ');
}

/** A command in a sandbox. Whatever it leaves running ends with it. */
export class Process {
  readonly child: ChildProcessWithoutNullStreams;
  /** The exit code, once all output has come. Rejects if the command never started, unless it was stopped. */
  readonly ended: Promise<number>;
  #stopping: NodeJS.Timeout | undefined;

  constructor(
    { program, args, env }: Runner,
    command: Command,
    options: StartOptions,
    on: { start?: () => void; stderr: (chunk: Buffer) => void },
  ) {
    const line = script(command, options);
    // In a group of its own, so that the terminal's signals are this process's to act on.
    this.child = spawn(program, [...args, '--', '/bin/sh', '-c', LAUNCHER], { env, cwd: '/', detached: true });
    this.child.stdin.on('error', () => undefined); // A command need not read its input.
    this.child.stdin.write(`${line}\n`);

    let complaints: Output | undefined = new Output(COMPLAINT_BYTES);
    this.child.stderr.on('data', (chunk: Buffer) => {
      if (!complaints) {
        on.stderr(chunk);
      } else if (chunk.includes(STARTED)) {
        complaints = undefined;
        if (this.#stopping) this.child.kill(); // An engine may lose a signal while it starts.
        on.start?.();
        on.stderr(chunk.subarray(chunk.indexOf(STARTED) + 1));
      } else {
        complaints.add(chunk);
      }
    });
    this.ended = (once(this.child, 'close') as Promise<[number, null] | [null, NodeJS.Signals]>).then(
      ([code, signal]) => {
        clearTimeout(this.#stopping);
        if (complaints && !this.#stopping) throw notStarted(complaints.toString());
        return code ?? 128 + constants.signals[signal];
      },
      (cause: unknown) => {
        throw new LoamError('unreachable', 'the sandbox is no longer mounted; open it again', { cause });
      },
    );
  }

  stop(): void {
    if (this.#stopping || !this.child.kill()) return;
    this.#stopping = setTimeout(() => {
      this.child.kill('SIGKILL');
      this.child.stdout.destroy();
      this.child.stderr.destroy();
    }, STOP_GRACE_MS);
  }
}

function notStarted(complaints: string): LoamError {
  const last = complaints.trim().split('\n').at(-1) ?? '';
  const json = complaints.slice(complaints.search(/^\{/m));
  return parseError(json) ?? new LoamError('failed', `the command could not be started: ${last}`);
}

/** Runs a command to its end. A command that fails is a result; one that Loam could not start is an error. */
export async function exec(
  runner: Runner,
  command: Command,
  options: ExecOptions,
  closing: AbortSignal,
): Promise<ExecResult> {
  const { timeoutMs = DEFAULT_TIMEOUT_MS, maxOutputBytes = DEFAULT_OUTPUT_BYTES } = options;
  if (!(timeoutMs > 0 && maxOutputBytes > 0)) {
    throw new LoamError('usage', 'timeoutMs and maxOutputBytes must be above zero');
  }
  const signals = options.signal ? [options.signal, closing] : [closing];
  for (const signal of signals) signal.throwIfAborted();

  const [stdout, stderr, output] = [new Output(maxOutputBytes), new Output(maxOutputBytes), new Output(maxOutputBytes)];
  const into = (stream: Output) => (chunk: Buffer) => {
    stream.add(chunk);
    output.add(chunk);
  };
  let timer: NodeJS.Timeout | undefined;
  let timedOut = false;
  const stop = () => {
    running.stop();
  };
  const expire = () => {
    timedOut = true;
    stop();
  };
  const running = new Process(runner, command, options, {
    start: () => (timer = setTimeout(expire, Math.min(timeoutMs, MAX_TIMEOUT_MS))),
    stderr: into(stderr),
  });
  running.child.stdout.on('data', into(stdout));
  running.child.stdin.end(options.stdin);
  for (const signal of signals) signal.addEventListener('abort', stop);
  try {
    const exitCode = await running.ended;
    for (const signal of signals) signal.throwIfAborted();
    const texts = { stdout: stdout.toString(), stderr: stderr.toString(), output: output.toString() };
    return { ...texts, exitCode, timedOut, truncated: output.truncated };
  } finally {
    clearTimeout(timer);
    for (const signal of signals) signal.removeEventListener('abort', stop);
  }
}
