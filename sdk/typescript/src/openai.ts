import { randomUUID } from 'node:crypto';

import {
  normalizeSandboxClientCreateArgs,
  SandboxConfigurationError,
  type Manifest,
  type SandboxClient,
  type SandboxClientCreateArgs,
  type SandboxClientResumeOptions,
  type SandboxSession,
  type SandboxSessionSerializationOptions,
  type SnapshotSpec,
} from '@openai/agents-core/sandbox';
import {
  deserializeManifest,
  deserializePersistedEnvironmentForRuntime,
  isRecord,
  isStringRecord,
  serializeManifestRecord,
  serializeRuntimeEnvironmentForPersistence,
} from '@openai/agents-core/sandbox/internal';

import { Loam } from './client.js';
import { translated, unsupported } from './openai/errors.js';
import { check } from './openai/manifest.js';
import { movedOn, openFork, openOrFill, openUnchanged } from './openai/open.js';
import { Session, type State } from './openai/session.js';
import type { Reply } from './operations.js';
import { Sandbox, type SandboxOptions } from './sandbox.js';

/** What a run's `sandbox.options` may set. Without `sandbox`, each session gets a new one. */
type RunOptions = Partial<Omit<SandboxOptions, 'loam'>>;

export interface LoamSandboxClientOptions extends RunOptions {
  /** The default is `new Loam()`. */
  loam?: Loam;
  /** Told of each run's snapshot, its artifacts, and the outputs that were refused. The default warns of those. */
  onTurn?: (turn: Reply<'turn'>) => void | Promise<void>;
}

/** Gives the SDK's sandbox agents Loam's sandboxes, which it resumes and forks by snapshot. */
export class LoamSandboxClient implements SandboxClient<RunOptions, State> {
  readonly backendId = 'loam';
  readonly #loam: Loam;
  readonly #onTurn: NonNullable<LoamSandboxClientOptions['onTurn']>;
  readonly #options: RunOptions;

  constructor({ loam = new Loam(), onTurn = warnOfRefusals, ...options }: LoamSandboxClientOptions = {}) {
    this.#loam = loam;
    this.#onTurn = onTurn;
    this.#options = options;
  }

  /** Makes or resumes a sandbox. With the snapshot `{ type: 'loam', id: REF }` it forks that instead. */
  async create(
    args?: SandboxClientCreateArgs<RunOptions> | Manifest,
    manifestOptions?: RunOptions,
  ): Promise<SandboxSession<State> & { close(): Promise<void> }> {
    const { manifest, snapshot, options: given } = normalizeSandboxClientCreateArgs(args, manifestOptions);
    check(manifest);
    const ref = refOf(snapshot);
    const options = this.#settle(given);
    const ephemeral = snapshot?.type === 'noop' || options.ephemeral;
    if (ref && ephemeral) throw unsupported('ephemeral with a snapshot to fork', 'give the snapshot as from');
    const environment = await manifest.resolveEnvironment();
    const sandbox = await translated(
      ref ? openFork(options, ref, options.user) : openOrFill({ ...options, ephemeral }, manifest),
    );
    return new Session(sandbox, { sandbox: sandbox.name, manifest, environment, ephemeral });
  }

  /** Goes on from the state's snapshot, and overwrites nothing: if its sandbox has moved on, in a fork. */
  async resume(
    state: State,
    { clientOptions }: SandboxClientResumeOptions<RunOptions> = {},
  ): Promise<SandboxSession<State> & { close(): Promise<void> }> {
    check(state.manifest);
    const environment = { ...(await state.manifest.resolveEnvironment()), ...state.environment };
    const sandbox = await translated(this.#reopen(state, clientOptions));
    return new Session(sandbox, { ...state, sandbox: sandbox.name, environment, snapshot: undefined });
  }

  async #reopen({ sandbox, snapshot }: State, given: RunOptions = {}): Promise<Sandbox> {
    // The sandbox remembers its drives, which in a fork are not the options'.
    const options = { ...this.#settle(given), ephemeral: undefined, drives: undefined };
    const inPlace = { ...options, sandbox, existing: true };
    const named = given.sandbox ?? this.#options.sandbox;
    const ref = refOf(snapshot ?? undefined);
    if (named !== undefined && named !== sandbox) return openFork(options, ref ?? sandbox);
    if (!ref) return Sandbox.open(inPlace);
    const unchanged = await openUnchanged(inPlace, ref, { alone: named === undefined });
    // Whoever names a sandbox will look for the work there, not in a fork.
    if (!unchanged && named !== undefined) throw movedOn(sandbox, ref);
    return unchanged ?? openFork(options, ref);
  }

  #settle(given: RunOptions = {}): SandboxOptions & { loam: Loam } {
    const sandbox = given.sandbox ?? this.#options.sandbox ?? `openai-${randomUUID()}`;
    return { ...this.#options, ...given, sandbox, loam: this.#loam };
  }

  /** Ends a turn, or takes a plain snapshot if the run only waits for an approval. */
  async serializeSessionState(
    state: State,
    { preserveOwnedSession }: SandboxSessionSerializationOptions = {},
  ): Promise<Record<string, unknown>> {
    const { sandbox, manifest, environment = {}, ephemeral } = state;
    if (preserveOwnedSession) {
      const { id } = await translated(this.#loam.call('snapshot', { ref: sandbox, if_changed: true }));
      state.snapshot = { type: 'loam', id: `${sandbox}@${id}` };
    } else {
      const turn = await translated(this.#loam.call('turn', { sandbox }));
      state.snapshot = { type: 'loam', id: turn.ref };
      await this.#onTurn(turn);
    }
    return {
      sandbox,
      ephemeral,
      snapshot: state.snapshot,
      manifest: serializeManifestRecord(manifest),
      environment: serializeRuntimeEnvironmentForPersistence(manifest, environment),
    };
  }

  async deserializeSessionState(record: Record<string, unknown>): Promise<State> {
    const { sandbox, snapshot, environment = {}, ephemeral } = record;
    const whole = isRecord(snapshot) && typeof snapshot.id === 'string' && isRecord(record.manifest);
    if (typeof sandbox !== 'string' || !whole || !isStringRecord(environment)) {
      throw new SandboxConfigurationError("this is not the state of a session of Loam's; give what it serialized");
    }
    const manifest = deserializeManifest(record.manifest as Record<string, unknown>);
    const persisted = deserializePersistedEnvironmentForRuntime(manifest, environment);
    return {
      sandbox,
      manifest,
      snapshot: snapshot as State['snapshot'],
      ephemeral: ephemeral === true,
      environment: { ...(await manifest.resolveEnvironment()), ...persisted },
    };
  }

  /** A run that waits for an approval holds no mount, unless its sandbox would go with it. */
  canReusePreservedOwnedSession({ ephemeral }: State): boolean {
    return ephemeral === true;
  }
}

/** The REF that a snapshot spec names. The SDK's default spec, and noop, name none. */
function refOf(spec: SnapshotSpec | undefined): string | undefined {
  if (spec?.type === 'loam' && typeof spec.id === 'string' && spec.id) return spec.id;
  if (!spec || (['local', 'noop'].includes(spec.type) && Object.keys(spec).length === 1)) return undefined;
  const feature = `a snapshot of type ${JSON.stringify(spec.type)} with ${JSON.stringify(Object.keys(spec))}`;
  throw unsupported(feature, "it keeps no archives, so leave it out or give { type: 'loam', id: REF }");
}

function warnOfRefusals({ ref, refused }: Reply<'turn'>): void {
  for (const { path, reason } of refused ?? []) {
    process.emitWarning(`${JSON.stringify(path)} is in ${ref}, but was not promoted: ${reason}`, 'LoamWarning');
  }
}
