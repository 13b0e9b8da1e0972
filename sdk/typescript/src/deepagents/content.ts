import { posix } from 'node:path';

import type { ReadResult } from 'deepagents';

/** The framework knows an empty file by these very words. */
const EMPTY = 'System reminder: File exists but has empty contents';
const NEWLINE = 0x0a;

/** The files that the framework hands to a model as media. It does not export its own list. */
const MEDIA: Record<string, string[]> = {
  'application/pdf': ['.pdf'],
  'application/vnd.ms-powerpoint': ['.ppt'],
  'application/vnd.openxmlformats-officedocument.presentationml.presentation': ['.pptx'],
  'audio/aac': ['.aac'],
  'audio/aiff': ['.aiff'],
  'audio/flac': ['.flac'],
  'audio/mpeg': ['.mp3'],
  'audio/ogg': ['.ogg'],
  'audio/wav': ['.wav'],
  'image/gif': ['.gif'],
  'image/heic': ['.heic'],
  'image/heif': ['.heif'],
  'image/jpeg': ['.jpg', '.jpeg'],
  'image/png': ['.png'],
  'image/webp': ['.webp'],
  'video/3gpp': ['.3gpp'],
  'video/mp4': ['.mp4'],
  'video/mpeg': ['.mpeg', '.mpg'],
  'video/quicktime': ['.mov'],
  'video/webm': ['.webm'],
  'video/x-flv': ['.flv'],
  'video/x-ms-wmv': ['.wmv'],
  'video/x-msvideo': ['.avi'],
};

export const TEXT = 'text/plain';

export function mimeType(path: string): string {
  const extension = posix.extname(path).toLowerCase();
  return Object.keys(MEDIA).find((type) => MEDIA[type]?.includes(extension)) ?? TEXT;
}

/** The framework writes media as base64. Anything else is kept as it is, since decoding would silently drop most of it. */
export function toBytes(path: string, content: string): Buffer {
  if (mimeType(path) !== TEXT) {
    const decoded = Buffer.from(content, 'base64');
    if (decoded.toString('base64') === content.replaceAll(/\s/g, '')) return decoded;
  }
  return Buffer.from(content);
}

/** Returns up to `limit` lines of a text, after the first `offset`. */
export function page(text: Buffer, offset: number, limit: number): ReadResult {
  if (text.length === 0) return { content: EMPTY, mimeType: TEXT };
  let [totalLines, start, end] = [0, 0, text.length];
  for (let i = 0; i < text.length; i++) {
    if (text[i] !== NEWLINE && i < text.length - 1) continue;
    if (++totalLines === offset) start = i + 1;
    if (totalLines === offset + limit) end = i + 1;
  }
  if (offset >= totalLines) return { error: `the offset ${offset} is past the end: the file has ${totalLines} lines` };
  if (limit === 0) return { content: '', mimeType: TEXT };
  const endLine = Math.min(offset + limit, totalLines);
  const window = { totalLines, startLine: offset + 1, endLine, nextOffset: endLine < totalLines ? endLine : undefined };
  return { content: text.toString('utf8', start, end), mimeType: TEXT, ...window };
}
