// Starts the programs under test, and runs the command on them.
import assert from 'node:assert/strict';
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import readline from 'node:readline';

const [build, sources] = process.argv.slice(2).map((folder) => path.resolve(folder));
export const command = `${build}/bin/gleaner`;
export const subject = `${build}/tests/inspect/inspect_subject`;
export const isRoot = process.getuid() === 0;

const children = [];
const top = fs.mkdtempSync(path.join(os.tmpdir(), 'gleaner-'));
process.on('exit', () => {
  for (const child of children) child.kill('SIGKILL');
  fs.rmSync(top, { recursive: true, force: true, maxRetries: 3 });
});

export const scratch = () => fs.mkdtempSync(`${top}/`);
const withOptions = (options) => ({ ...process.env, GLEANER_OPTIONS: options ?? '' });

/** Runs to the end. `extra.options` is GLEANER_OPTIONS, and the rest goes to spawnSync. */
export function run([program, ...words], extra = {}) {
  const settings = { encoding: 'utf8', timeout: 60_000, maxBuffer: 1 << 26, env: withOptions(extra.options), ...extra };
  const result = spawnSync(program, words.map(String), settings);
  assert.ifError(result.error);
  return result;
}

/** The output of a subcommand that must succeed. */
export function gleaner(...words) {
  const result = run([command, ...words]);
  assert.equal(result.status, 0, result.stderr);
  return result.stdout;
}

export function assertRefused(result, pattern) {
  assert.equal(result.status, 1, result.stdout + result.stderr);
  assert.match(result.stderr, pattern);
}

/** Starts a program for the length of test `t`, and waits for it to print "ready". `said` has the lines before that. */
export async function start(t, [program, ...words], extra = {}) {
  const child = spawn(program, words, { stdio: ['pipe', 'pipe', 'inherit'], env: withOptions(extra.options), ...extra });
  children.push(child);
  const ended = once(child, 'exit');
  t.after(() => {
    child.stdin.destroy();
    child.kill('SIGKILL');
  });
  const said = [];
  for await (const line of readline.createInterface({ input: child.stdout })) {
    if (line === 'ready') {
      const finish = async () => {
        child.stdin.end();
        assert.deepEqual(await ended, [0, null]);
      };
      return { pid: child.pid, said, finish };
    }
    said.push(line);
  }
  assert.fail(`${program} ended before it was ready: ${await ended}`);
}

/** "file:line" of the source line that ends in the comment LINE:name. */
export function place(file, name) {
  const lines = fs.readFileSync(`${sources}/${file}`, 'utf8').split('\n');
  return `${file}:${lines.findIndex((line) => line.endsWith(`LINE:${name}`)) + 1}`;
}

/** The rows of `gleaner histo`, as [objects, bytes] by name. */
export function histogram(source, table = 'types') {
  const rows = JSON.parse(gleaner('histo', source, '--json'))[table];
  return new Map(rows.map((row) => [row.name, [row.objects, row.bytes]]));
}
