// leaks=report and fail_on_leaks.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import test from 'node:test';
import { build, command, gleaner, histogram, leaker, place, run, scratch, start, subject } from './support.js';

const report = (flags, ...words) => run([command, 'run', ...flags, '--', leaker, ...words]);
const at = (name) => `${name} (${place('leaker.c', name)})`;
const withoutFolders = (text) => text.replace(/\(\S*\//g, '(');

function assertKnownLeaks(result) {
  const lines = withoutFolders(result.stderr).split('\n');
  assert.equal(lines[0], `gleaner: inspect_leaker (${result.pid}) leaked 100257 bytes in 12 blocks, from 3 sites`);
  const sites = lines.flatMap((line, index) => (/^ {2}\d/.test(line) ? [line.trim(), lines[index + 1].trim()] : []));
  assert.deepEqual(sites, [
    '100000 bytes in 1 block', `at ${at('leak_large')}`,
    '240 bytes in 10 blocks', `at ${at('inlined_helper')}`,
    '17 bytes in 1 block', `at ${at('leak_resized')}`,
  ]);
  assert.ok(lines.includes(`    by ${at('leak_small')}`));
}

test('leaks are listed by site, largest first, and nothing else changes', () => {
  const result = report(['--leaks', 'report'], 'leak');
  assertKnownLeaks(result);
  assert.deepEqual([result.status, result.stdout], [0, 'done\n']);
});

test('the list survives collections, and a program that closes its streams', () => {
  const log = `${scratch()}/log`;
  assertKnownLeaks(report(['--leaks', 'report', '--collect-every', '64k', '--log', log], 'collected'));
  assert.ok(fs.readFileSync(log, 'utf8').split('\n').length > 10);
});

test('--fail-on-leaks fails a program that leaks, and no other', () => {
  const outcome = (...words) => {
    const result = report(['--fail-on-leaks'], ...words);
    return [result.status, result.stdout, result.stderr.endsWith('no leaks\n')];
  };
  assert.deepEqual(outcome('leak'), [23, 'done\n', false]);
  assert.deepEqual(outcome('leak', 5), [5, 'done\n', false]);
  assert.deepEqual(outcome('clean'), [0, 'done\n', true]);
  assert.deepEqual(outcome('exit'), [0, '', true]);
});

test('a program that hides pointers is called unsafe', () => {
  const flags = ['--leaks', 'report', '--collect-every', '64k'];
  assert.match(report(flags, 'hide').stderr, /leaks=reclaim is not safe for it/);
  assert.doesNotMatch(report(flags, 'collected').stderr, /hides pointers/);
});

test('what collected objects own is no leak', () => {
  const result = run([subject, 'leak'], { options: 'leaks=report' });
  assert.match(result.stderr, /leaked 48 bytes in 1 block, from 1 site/);
  assert.ok(result.stderr.split('\n')[2].includes(place('subject.cpp', 'leak_map')), result.stderr);
});

test('histo and why know the site of each block', async (t) => {
  const { pid } = await start(t, [command, 'run', '--leaks', 'report', '--', leaker, 'wait']);
  assert.deepEqual(histogram(pid).get(`malloc in ${at('inlined_helper')}`), [10, 320]);
  assert.match(gleaner('why', pid, 'leak_large'), /1 held by \(malloc blocks that nothing reaches/);
});

test('the library needs only libc, and without the command it still counts and fails', () => {
  const library = `${scratch()}/libgleaner.so`;
  fs.copyFileSync(`${build}/lib/libgleaner.so`, library);
  assert.doesNotMatch(run(['readelf', '-d', library]).stdout, /libdw|libelf|libstdc|libunwind/);
  const result = run(['env', `LD_PRELOAD=${library}`, leaker, 'leak'], { options: 'fail_on_leaks=on' });
  assert.equal(result.status, 23);
  assert.match(result.stderr, /needs the command .*\n.*leaked blocks: 12, of 100257 bytes/);
});
