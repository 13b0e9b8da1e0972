import { execFile } from 'node:child_process';
import { setMaxListeners } from 'node:events';
import { join } from 'node:path';
import { promisify } from 'node:util';

import { Loam, type Run } from './client.js';
import { exec, type Command, type ExecOptions, type ExecResult, type Runner } from './command.js';
import { LoamError, parseError } from './error.js';
import type { Input, Reply, Schemas } from './operations.js';

/** What a command on the host gets of this process's variables, which hold the agent's own keys. */
const INHERITED = /^(PATH|HOME|USER|LANG|LC_\w+|TZ)$/;

/** The options of every adapter that mounts: the request that starts a run, and where commands run. */
export interface SandboxOptions extends Input<'start-run'> {
  /** The default is `new Loam()`. */
  loam?: Loam;
  /** Run each command in a container of this image. The default is the manifest's image, or else the host's files. */
  image?: string;
  /** The default is Podman if it is installed, and otherwise Docker. */
  runtime?: 'podman' | 'docker';
  /** Variables for every command. They are not stored. */
  env?: Record<string, string>;
  /** The time limit of a command. The default is two minutes. */
  timeoutMs?: number;
  /** How much of a command's output is kept; past it the middle is left out. The default is 1 MiB. */
  maxOutputBytes?: number;
}

/** A sandbox that is mounted once, for an adapter's lifetime. Each command joins that mount through `loam run`. */
export class Sandbox {
  /** The ref to name in calls. */
  readonly name: string;
  readonly mount: Schemas['Mount'];
  readonly runner: Runner;
  /** Whether commands see the host's files, and not an image's or a root volume's. */
  readonly seesHost: boolean;
  readonly #running = new Set<Promise<unknown>>();
  readonly #closing = new AbortController();
  #closed: Promise<void> | undefined;
  /** What the daemon answered to `close`. */
  ended: Reply<'end-run'> | undefined;

  static async open(options: SandboxOptions): Promise<Sandbox> {
    const { loam = new Loam(), image, runtime, env, timeoutMs, maxOutputBytes, ...request } = options;
    const run = await loam.startRun(request);
    return new Sandbox(loam, run, { image, runtime, ephemeral: request.ephemeral }, { env, timeoutMs, maxOutputBytes });
  }

  private constructor(
    readonly loam: Loam,
    private readonly run: Run,
    joining: Pick<SandboxOptions, 'image' | 'runtime' | 'ephemeral'>,
    readonly defaults: ExecOptions,
  ) {
    setMaxListeners(0, this.#closing.signal);
    const { sandbox, snapshot, user, control } = (this.mount = run.mount);
    const image = joining.image ?? this.mount.image;
    this.name = snapshot ? `${sandbox}@${snapshot}` : sandbox;
    this.seesHost = !image && !this.mount.routes?.some(({ path }) => path === '/');
    const given = flags({ socket: loam.socket, tenant: loam.tenant, user, image, runtime: joining.runtime });
    // An engine needs its own settings, and passes none to the container. Loam's and AWS's would change the mount.
    const passes = (name: string) => (image ? !/^(LOAM|AWS)_/.test(name) : INHERITED.test(name));
    this.runner = {
      program: join(control, 'loam'), // The daemon's own binary, so the two cannot differ in version.
      args: ['run', this.name, joining.ephemeral ? '--ephemeral' : '--existing', '--json', ...given],
      env: {
        ...Object.fromEntries(Object.entries(process.env).filter(([name]) => passes(name))),
        ...(loam.actor !== undefined && { LOAM_ACTOR: loam.actor }),
      },
    };
  }

  /** Runs a command with the routes at their real paths. It rejects only if it was not started, or was cancelled. */
  exec(command: Command, options: ExecOptions = {}): Promise<ExecResult> {
    const settings = {
      ...options,
      env: { ...this.defaults.env, ...options.env },
      timeoutMs: options.timeoutMs ?? this.defaults.timeoutMs,
      maxOutputBytes: options.maxOutputBytes ?? this.defaults.maxOutputBytes,
    };
    const result = exec(this.runner, command, settings, this.#closing.signal);
    this.#running.add(result);
    return result.finally(() => this.#running.delete(result));
  }

  /** Copies the contents of a directory of the host to a path of the sandbox, all at once. */
  async copyIn(directory: string, path: string): Promise<void> {
    const { program, env } = this.runner;
    const { socket, tenant } = this.loam;
    const args = ['import', '--json', ...flags({ socket, tenant }), directory, `${this.name}:${path}`];
    const { stdout } = await promisify(execFile)(program, args, { env, maxBuffer: Infinity }).catch(
      (cause: unknown) => {
        const failure = new LoamError('failed', `cannot copy to ${this.name}; see "loam status"`, { cause });
        throw parseError((cause as { stderr: string }).stderr) ?? failure;
      },
    );
    const [kept] = (JSON.parse(stdout) as Reply<'import'>).kept ?? [];
    if (kept) throw new LoamError('refused', `${JSON.stringify(kept)} stays as it was, since the policy excludes it`);
  }

  /** Stops the commands that still run, and releases the sandbox. The last holder snapshots and unmounts it. */
  close(): Promise<void> {
    this.#closing.abort(new LoamError('usage', `the sandbox ${this.name} was closed; open it again`));
    return (this.#closed ??= Promise.allSettled(this.#running).then(async () => {
      this.ended = await this.run.end();
    }));
  }
}

function flags(values: Record<string, string | undefined>): string[] {
  return Object.entries(values).flatMap(([flag, value]) => (value === undefined ? [] : `--${flag}=${value}`));
}
