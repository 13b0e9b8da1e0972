// Writes src/generated from the daemon's OpenAPI file, so that the client cannot drift from it.
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import openapiTS, { astToString } from 'openapi-typescript';

const description = JSON.parse(await readFile(new URL('../../../docs/openapi.json', import.meta.url), 'utf8'));

function format(content) {
  if (!content) return 'none';
  if ('application/x-ndjson' in content) return 'lines';
  return 'application/json' in content ? 'json' : 'bytes';
}

const routes = {};
for (const [path, methods] of Object.entries(description.paths)) {
  for (const [method, { operationId, parameters = [], requestBody, responses }] of Object.entries(methods)) {
    routes[operationId] = {
      method: method.toUpperCase(),
      path,
      query: parameters.filter((parameter) => parameter.in === 'query').map(({ name }) => name),
      body: format(requestBody?.content),
      reply: format(responses[200]?.content),
    };
  }
}

const { version } = JSON.parse(await readFile(new URL('../package.json', import.meta.url), 'utf8'));

const directory = new URL('../src/generated/', import.meta.url);
await mkdir(directory, { recursive: true });
await writeFile(new URL('version.ts', directory), `export const version = 'v${version}';\n`);
await writeFile(
  new URL('routes.ts', directory),
  `export const routes = ${JSON.stringify(routes, null, 2)} as const;\n`,
);
await writeFile(
  new URL('schema.ts', directory),
  astToString(await openapiTS(description, { defaultNonNullable: false })),
);
