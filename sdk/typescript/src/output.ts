/** Keeps the start and the end of a command's output: an error is usually at one or the other. */
export class Output {
  readonly #half: number;
  readonly #head: Buffer[] = [];
  readonly #tail: Buffer[] = [];
  #tailBytes = 0;
  #total = 0;

  constructor(maxBytes: number) {
    this.#half = Math.ceil(maxBytes / 2);
  }

  add(chunk: Buffer): void {
    const room = Math.max(0, this.#half - this.#total);
    this.#total += chunk.length;
    if (room > 0) this.#head.push(chunk.subarray(0, room));
    if (chunk.length <= room) return;
    this.#tail.push(chunk.subarray(room));
    this.#tailBytes += chunk.length - room;
    for (let oldest; (oldest = this.#tail[0]) && this.#tailBytes - oldest.length >= this.#half; this.#tail.shift()) {
      this.#tailBytes -= oldest.length;
    }
  }

  get truncated(): boolean {
    return this.#total > 2 * this.#half;
  }

  toString(): string {
    if (!this.truncated) return Buffer.concat([...this.#head, ...this.#tail]).toString();
    const gap = `\n[${this.#total - 2 * this.#half} bytes left out]\n`;
    return Buffer.concat(this.#head).toString() + gap + Buffer.concat(this.#tail).subarray(-this.#half).toString();
  }
}
