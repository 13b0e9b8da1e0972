import type { SaveArtifactRequest } from '@google/adk';

import { LoamError } from '../error.js';
import type { Schemas } from '../operations.js';

export type Part = SaveArtifactRequest['artifact'];

/** The most that one value of Loam's metadata holds. */
const PIECE_BYTES = 1024;
/** They travel in a URL, which may make them three times as long, and the daemon reads 64 KiB of that. */
const MAX_PIECES = 16;

/** What ADK needs besides an artifact's bytes. */
export interface Note {
  /** Which field the bytes are, or that they are the whole part as JSON. */
  kind: 'text' | 'inlineData' | 'json';
  /** The other fields. */
  rest?: Part;
  mimeType?: string | undefined;
  customMetadata?: Record<string, unknown> | undefined;
  /** The version in Loam of ADK's version 0. That version itself cannot know it. */
  origin?: number | undefined;
}

/** Makes the bytes those of the file itself where that loses nothing, so that its hashes and the policy apply to them. */
export function split(part: Part): { content: Buffer; type: string | undefined; note: Note } {
  const { text, inlineData, fileData, ...others } = part;
  if (!text && !inlineData && !fileData) {
    throw new LoamError('usage', 'an artifact must have inlineData, fileData or text that is not empty');
  }
  const mimeType = (inlineData ?? fileData)?.mimeType;
  if (inlineData) {
    const { data, ...blob } = inlineData;
    const content = Buffer.from(data ?? '', 'base64');
    if (content.toString('base64') === data) {
      const type = /^[\w.+-]{1,127}\/[\w.+-]{1,127}/.exec(mimeType ?? '')?.[0];
      return { content, type, note: { kind: 'inlineData', rest: { ...part, inlineData: blob }, mimeType } };
    }
  } else if (text && !fileData) {
    const content = Buffer.from(text);
    if (content.toString() === text) return { content, type: undefined, note: { kind: 'text', rest: others } };
  }
  return { content: Buffer.from(JSON.stringify(part)), type: 'application/json', note: { kind: 'json', mimeType } };
}

export function join({ kind, rest }: Note, content: Buffer): Part {
  switch (kind) {
    case 'text':
      return { ...rest, text: content.toString() };
    case 'inlineData':
      return { ...rest, inlineData: { ...rest?.inlineData, data: content.toString('base64') } };
    case 'json':
      return JSON.parse(content.toString()) as Part;
  }
}

/** Writes a note as Loam's metadata, which takes only printable text. */
export function metaOf(note: Note): string[] {
  const json = JSON.stringify(note).replace(/[^ -~]/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`);
  const limit = MAX_PIECES * PIECE_BYTES;
  if (json.length > limit) {
    throw new LoamError('usage', `the artifact's metadata takes ${json.length} bytes as JSON; give at most ${limit}`);
  }
  const length = Math.ceil(json.length / PIECE_BYTES);
  return Array.from({ length }, (_, i) => `adk.${i}=${json.slice(i * PIECE_BYTES, (i + 1) * PIECE_BYTES)}`);
}

/** An artifact that was promoted by other means reads as inline data. */
export function noteOf({ meta = {}, type: mimeType }: Schemas['Artifact']): Note {
  let json = '';
  for (let i = 0, piece; (piece = meta[`adk.${i}`]) !== undefined; i++) json += piece;
  return json ? (JSON.parse(json) as Note) : { kind: 'inlineData', rest: { inlineData: { mimeType } }, mimeType };
}
