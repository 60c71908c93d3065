// The dashboard's arithmetic and states, on scripted reports and a mock clock.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { after, before, test } from 'node:test'
import { launchBrowser, openPage } from '../support/browser.mjs'
import { root } from '../support/processes.mjs'
import { webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'
import { figure, rows } from './dashboard-page.mjs'

const FILES = {
  '/dashboard': ['dashboard.html', 'text/html'],
  '/assets/theme.css': ['theme.css', 'text/css'],
  '/assets/dashboard.css': ['dashboard.css', 'text/css'],
  '/assets/dashboard.js': ['dashboard.js', 'text/javascript'],
}

let browser
before(async () => (browser = await launchBrowser()))
after(() => browser.close())

const host = (fields) => ({ host: 'a.example', in_flight: 0, calls: 0, errors: 0, total_ms: 0, breaker: 'closed', paused_until: null, jammed: false, ...fields })

function worker(id, reportedAt, fields) {
  const counts = { unacknowledged: 0, fetching: 0, sockets: 0, requests: 0, calls: 0, saved: 0, failed: 0, hints: 0 }
  const report = { id, role: 'worker', version: '1', started_at: 0, reported_at: reportedAt, ready: true, concurrency: 10 }
  return { ...report, ...counts, hosts: [], failures: [], ...fields }
}

/** Opens the page on an empty fleet. `show` makes the next answer and resolves once it is drawn. */
async function scripted(t) {
  let snapshot = { now: 0, backlog: null, processes: [] }
  const server = await webService(t, ({ path }) => {
    if (path === '/dashboard/data') return { json: snapshot }
    const [name, type] = FILES[path] ?? []
    return type ? { headers: { 'content-type': type }, body: fs.readFileSync(`${root}/assets/${name}`) } : { status: 404 }
  })
  const page = await openPage(t, browser)
  await page.clock.install({ time: 0 })
  await page.clock.pauseAt(60_000)
  await page.goto(server.url('/dashboard'))
  await page.waitForSelector('[data-link=live]')
  async function show(now, processes) {
    snapshot = { now, backlog: { queued: now, parked: 0 }, processes }
    await page.clock.runFor(2000)
    await until('the answer is drawn', async () => (await figure(page, 'backlog')) === now.toLocaleString('en'))
  }
  return { page, server, show }
}

test('an empty fleet says what it is waiting for', async (t) => {
  const { page } = await scripted(t)
  assert.equal(await page.locator('.empty:visible').count(), 3)
  assert.deepEqual(await page.locator('.figure').allTextContents(), times(6, () => '–'))
})

test('rates come from the time between reports, and survive restarts and dropped hosts', async (t) => {
  const { page, show } = await scripted(t)
  const a = (at, calls, hostFields, fields) => worker('a', at, { calls, hosts: [host(hostFields)], ...fields })
  const seen = async () => {
    const [row] = await rows(page, 'hosts')
    return [await figure(page, 'calls'), row['Mean latency'], row.Errors]
  }

  await show(1000, [a(1000, 500, { calls: 500, total_ms: 9000 })])
  assert.deepEqual(await seen(), ['–', '–', '–'], 'one report gives no rate')

  const second = a(5000, 540, { calls: 540, errors: 10, total_ms: 17_000 })
  await show(5500, [second, worker('newcomer', 5000, { calls: 9000 })])
  assert.deepEqual(await seen(), ['10.0', '200 ms', '25%'], "a newcomer's past is no burst")

  await show(7500, [second])
  assert.deepEqual(await seen(), ['10.0', '200 ms', '25%'], 'a repeated report is no lull')

  await show(25_000, [a(25_000, 560, { calls: 20, total_ms: 1000 })])
  assert.deepEqual(await seen(), ['1.0', '50 ms', '0%'], 'a dropped host counts from 0')

  await show(45_000, [a(45_000, 3, { calls: 3 }, { started_at: 44_000 })])
  assert.deepEqual(await seen(), ['–', '–', '–'], 'a restart is no negative rate')
  assert.deepEqual(page.problems, [])
})

test('a process that stops reporting is marked, and no longer counts as fetching', async (t) => {
  const { page, show } = await scripted(t)
  await show(20_000, [worker('a', 5000, { fetching: 7 }), worker('b', 20_000, { fetching: 2, ready: false })])
  assert.deepEqual((await rows(page, 'processes')).map((row) => row.State), ['Silent for 15 s', 'Not ready'])
  assert.equal(await figure(page, 'fetching'), '2')
})

test('a troubled host is shown among hundreds, and markup in a report stays text', async (t) => {
  const { page, show } = await scripted(t)
  const markup = '<i>markup</i>'
  const hosts = [...times(300, (index) => host({ host: `${index}.example`, calls: 9 })), host({ host: markup, breaker: 'open' })]
  const failures = times(3, () => ({ at: 0, host: markup, url: markup, error: markup, message: markup }))
  await show(1000, [worker(markup, 1000, { hosts, failures }), worker('b', 1000, { hosts: [host({ host: markup })] })])
  const shown = await rows(page, 'hosts')
  assert.deepEqual([shown.length, shown[0].Host, shown[0].State], [50, markup, 'Breaker open on 1 of 2'])
  assert.deepEqual(await rows(page, 'failures'), [{ 'Last seen': '1 s ago', Error: markup, URL: markup, Message: markup, Times: '3' }])
  assert.equal(await page.locator('i').count(), 0)

  await page.setViewportSize({ width: 360, height: 700 })
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360)
})

test('a hidden page asks for nothing until it is shown again', async (t) => {
  const { page, server, show } = await scripted(t)
  // Headless Chromium never hides a page.
  const setHidden = (value) =>
    page.evaluate((value) => {
      Object.defineProperty(document, 'hidden', { value, configurable: true })
      document.dispatchEvent(new Event('visibilitychange'))
    }, value)
  await setHidden(true)
  await page.clock.runFor(60_000)
  await page.evaluate(() => fetch('/barrier').then(() => {}))
  assert.equal(server.callsTo('/dashboard/data').length, 1)
  await setHidden(false)
  await until('the page asks again', () => server.callsTo('/dashboard/data').length === 2)
  await show(1000, [])
})
