export { Loam } from './client.js';
export { LoamError } from './error.js';
export type { Input, Reply } from './operations.js';
