// A pprof reader judges the profile, and Chromium the report page.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import test from 'node:test';
import zlib from 'node:zlib';
import { Profile } from 'pprof-format';
import { withBrowser } from './browser.js';
import { assertRefused, command, gleaner, histogram, place, run, scratch, start, subject } from './support.js';

const kMiB = 1 << 20;

/** The four values and the place of each innermost function. */
function readProfile(file) {
  const profile = Profile.decode(zlib.gunzipSync(fs.readFileSync(file)));
  const text = (index) => profile.stringTable.strings[Number(index)];
  const find = (items, id) => items.find((item) => item.id === id);
  const types = profile.sampleType.map((type) => text(type.type));
  assert.deepEqual(types, ['alloc_objects', 'alloc_space', 'inuse_objects', 'inuse_space']);
  const sites = {};
  for (const sample of profile.sample) {
    const [line] = find(profile.location, sample.locationId[0]).line;
    const { name, filename } = find(profile.function, line.functionId);
    const site = (sites[text(name).replace(/.*::|\(\)$/g, '')] ??= { place: `${text(filename)}:${line.line}` });
    types.forEach((type, index) => (site[type] = (site[type] ?? 0) + Number(sample.value[index])));
  }
  return sites;
}

test('the profile follows objects that move, and drops those that die', async (t) => {
  const folder = scratch();
  const options = `collector=serial,profile=${folder}/exit.pb.gz`;
  const { pid, said, finish } = await start(t, [subject, 'profile'], { options });
  assert.ok(Number(said[0]) > kMiB, 'nothing moved');
  gleaner('profile', pid, `${folder}/live.pb.gz`);
  assert.ok([...histogram(pid, 'sampled_sites').keys()].some((name) => name.includes('keep_block')));
  await finish();

  // A site's 64 samples are at worst a Poisson count, so these bounds are five standard deviations out.
  const assertAbout32MiB = (bytes) => assert.ok(bytes > 12 * kMiB && bytes < 56 * kMiB, `${bytes}`);
  for (const file of ['live', 'exit']) {
    const sites = readProfile(`${folder}/${file}.pb.gz`);
    for (const name of ['keep_movable', 'drop_movable', 'keep_block', 'free_block']) assertAbout32MiB(sites[name].alloc_space);
    assert.equal(sites.keep_movable.inuse_space, sites.keep_movable.alloc_space);
    assert.equal(sites.keep_movable.inuse_objects, Math.ceil(sites.keep_movable.inuse_space / 64));
    assert.equal(sites.drop_movable.inuse_space + sites.free_block.inuse_space, 0);
    assert.ok(sites.keep_movable.place.endsWith(place('subject.cpp', 'keep_movable')));
    if (file === 'live') assert.equal(sites.keep_block.inuse_space, sites.keep_block.alloc_space);
  }
  const unsampled = await start(t, [subject, 'idle']);
  assertRefused(run([command, 'profile', unsampled.pid, `${folder}/none`]), /takes no samples/);
});

const eventsIn = (file) => JSON.parse(fs.readFileSync(file, 'utf8')).traceEvents;

test('the report shows the run, advises, and treats names as text', async () => {
  const folder = scratch();
  const name = '<img src=x>"&\\\'<script>';
  const options = `collector=parnew,young_size=256k,adaptive=off,trace=${folder}/trace.json,log=${folder}/log`;
  const result = run([subject, 'age'], { options, argv0: name });
  const collections = eventsIn(`${folder}/trace.json`).filter((event) => event.cat === 'collection');
  const log = fs.readFileSync(`${folder}/log`, 'utf8').trim().split('\n');
  assert.deepEqual(log.map((line) => line.split(' ')[1]), collections.map((event) => event.name));
  assert.match(log[0], /^\[[\d.]+s\] \w+ \(.+, .+\): [\d.]+ -> [\d.]+ MiB, heap [\d.]+ MiB, pause [\d.]+ ms \[roots /);
  const young = collections.filter((event) => event.name === 'young').length;
  assert.equal(young, Number.parseInt(result.stdout, 10));
  const pauses = eventsIn(`${folder}/trace.json`).filter((event) => event.cat === 'pause').map((event) => event.dur);
  gleaner('report', `${folder}/trace.json`, '-o', `${folder}/busy.html`);
  gleaner('run', '--trace', `${folder}/quiet.json`, '--', '/bin/true');
  gleaner('report', `${folder}/quiet.json`, '-o', `${folder}/quiet.html`);

  const probe = () => ({
    heading: document.querySelector('h1').textContent,
    intruders: document.querySelectorAll('img, script').length,
    advice: document.querySelector('#advice').innerText,
    all: [...document.querySelectorAll('#percentiles tr:last-child td')].map((cell) => cell.textContent),
    drawn: ['.area.old', '.area.young', '#pauses circle', '.line.allocation', '.line.promotion'].map(
      (selector) => document.querySelector(selector)?.getBoundingClientRect().width ?? 0),
    overflow: document.documentElement.scrollWidth > innerWidth,
    markup: document.body.innerHTML,
  });
  await withBrowser(async (open) => {
    const page = await open(`${folder}/busy.html`, probe);
    assert.deepEqual([page.heading, page.intruders, page.overflow], [name, 0, false]);
    assert.deepEqual(page.requests, [`file://${folder}/busy.html`]);
    assert.ok(page.drawn.every((width) => width > 1), `${page.drawn}`);
    // Where the kernel cannot track writes, a heap this small has no young collections.
    assert.match(page.advice, young > 0 ? /young generation is too small/ : /write tracking/);
    assert.doesNotMatch(page.advice, /goal of 0\.00/);
    assert.equal(Number(page.all[1].replaceAll(',', '')), pauses.length);
    const median = pauses.sort((a, b) => a - b)[Math.ceil(pauses.length / 2) - 1] / 1000;
    assert.ok(Math.abs(Number.parseFloat(page.all[2]) - median) <= Math.max(0.006, median / 100), page.all[2]);

    const quiet = await open(`${folder}/quiet.html`, probe);
    assert.match(quiet.advice, /There was no collection/);
    for (const { markup } of [page, quiet]) assert.doesNotMatch(markup, /\b(nan|inf)\b/);
  });

  const whole = fs.readFileSync(`${folder}/trace.json`, 'utf8');
  for (const [text, pattern] of [['', /not a trace/], ['{"traceEvents":[]}', /not a trace/], [whole.slice(0, 5000), /cut short/]]) {
    fs.writeFileSync(`${folder}/bad.json`, text);
    assertRefused(run([command, 'report', `${folder}/bad.json`, '-o', `${folder}/bad.html`]), pattern);
  }
  assert.ok(!fs.existsSync(`${folder}/bad.html`));
});
