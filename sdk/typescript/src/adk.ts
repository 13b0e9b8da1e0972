import type {
  ArtifactVersion,
  BaseArtifactService,
  DeleteArtifactRequest,
  ListArtifactKeysRequest,
  ListVersionsRequest,
  LoadArtifactRequest,
  SaveArtifactRequest,
} from '@google/adk';
import { buffer } from 'node:stream/consumers';

import { filenameOf, isUsers, nameOf, sandboxOf, userOf } from './adk/names.js';
import { join, metaOf, noteOf, split, type Note, type Part } from './adk/part.js';
import { Loam } from './client.js';
import { unless } from './error.js';
import type { Schemas } from './operations.js';

interface Version {
  id: string;
  /** ADK's, which starts at 0 and again after a delete. Loam's never starts again. */
  version: number;
  note: Note;
}

/** Keeps ADK's artifacts as Loam's, with a sandbox for each session that saves one. It mounts nothing. */
export class LoamArtifactService implements BaseArtifactService {
  readonly #loam: Loam;

  constructor({ loam = new Loam() }: { loam?: Loam } = {}) {
    this.#loam = loam;
  }

  /** A session's sandbox and its user, as Loam names them. */
  locate(session: ListArtifactKeysRequest): { sandbox: string; user: string } {
    return { sandbox: sandboxOf(session), user: userOf(session) };
  }

  async saveArtifact(request: SaveArtifactRequest): Promise<number> {
    const { content, type, note } = split(request.artifact);
    const { origin } = await this.#series(request);
    const meta = metaOf({ ...note, customMetadata: request.customMetadata, origin });
    const saved = await this.#change(request, (ref) =>
      this.#loam.call('save-artifact', { ...ref, type, meta, content }),
    );
    // Numbers are differences of Loam's own, so savers that race still get one each.
    return saved.version - (origin ?? (await this.#series(request)).origin ?? saved.version);
  }

  async loadArtifact(request: LoadArtifactRequest): Promise<Part | undefined> {
    const found = await this.#find(request);
    if (!found) return undefined;
    const content = await unless('not_found', buffer(this.#loam.download('get-artifact', { id: found.id })));
    return content && join(found.note, content);
  }

  async listArtifactKeys(request: ListArtifactKeysRequest): Promise<string[]> {
    const seen = await unless('not_found', this.#loam.call('list-artifacts', { sandbox: sandboxOf(request) }));
    return (seen ?? (await this.#ofUser(request))).flatMap(({ name }) => filenameOf(request, name) ?? []).sort();
  }

  async deleteArtifact(request: DeleteArtifactRequest): Promise<void> {
    if ((await this.#stored(request)).length === 0) return;
    await unless(
      'not_found',
      this.#change(request, (ref) => this.#loam.call('remove-artifact', ref)),
    );
  }

  async listVersions(request: ListVersionsRequest): Promise<number[]> {
    return (await this.#series(request)).versions.map(({ version }) => version);
  }

  async listArtifactVersions(request: ListVersionsRequest): Promise<ArtifactVersion[]> {
    return (await this.#series(request)).versions.map(describe);
  }

  async getArtifactVersion(request: LoadArtifactRequest): Promise<ArtifactVersion | undefined> {
    const found = await this.#find(request);
    return found && describe(found);
  }

  /** Makes the session's sandbox if a change needs it. No read does, so none brings an erased user back. */
  async #change<T>(
    request: ListVersionsRequest,
    change: (ref: { sandbox: string; name: string }) => Promise<T>,
  ): Promise<T> {
    const ref = { sandbox: sandboxOf(request), name: nameOf(request, request.filename) };
    const done = await unless('not_found', change(ref));
    if (done !== undefined) return done;
    await unless('conflict', this.#loam.call('create', this.locate(request)));
    return change(ref);
  }

  /** The newest version of each of the user's artifacts, for a session that has no sandbox to see them from. */
  async #ofUser(session: ListArtifactKeysRequest): Promise<Schemas['Artifact'][]> {
    const all = await unless('not_found', this.#loam.call('list-artifacts', { user: userOf(session) }));
    return all?.filter(({ scope }) => scope === 'user') ?? [];
  }

  async #stored(request: ListVersionsRequest): Promise<Schemas['Artifact'][]> {
    const versions = (ref: object) => unless('not_found', this.#loam.call('artifact-versions', ref));
    const name = nameOf(request, request.filename);
    const seen = await versions({ sandbox: sandboxOf(request), name });
    if (seen || !isUsers(name)) return seen ?? [];
    const newest = (await this.#ofUser(request)).find((artifact) => artifact.name === name);
    return (newest && (await versions({ id: newest.id }))) ?? [];
  }

  /** A filename's versions, oldest first. They keep their numbers when older ones expire. */
  async #series(request: ListVersionsRequest): Promise<{ origin?: number; versions: Version[] }> {
    const stored = (await this.#stored(request))
      .map((artifact) => ({ id: artifact.id, version: artifact.version, note: noteOf(artifact) }))
      .sort((a, b) => a.version - b.version);
    const origin = stored.find(({ note }) => note.origin)?.note.origin ?? stored[0]?.version;
    if (origin === undefined) return { versions: [] };
    return { origin, versions: stored.map((each) => ({ ...each, version: each.version - origin })) };
  }

  async #find(request: LoadArtifactRequest): Promise<Version | undefined> {
    const { versions } = await this.#series(request);
    return versions.findLast(({ version }) => version === (request.version ?? version));
  }
}

function describe({ version, note: { customMetadata, mimeType } }: Version): ArtifactVersion {
  return { version, customMetadata, ...(mimeType !== undefined && { mimeType }) };
}
