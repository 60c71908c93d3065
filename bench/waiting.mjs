// Measures what pages that wait on a 10 s service cost the other pages of a Puma with 5 threads and `plugin :sidefetch`.
// Usage: bin/bench waiting [PAGES [URLS]]
import assert from 'node:assert/strict'
import os from 'node:os'
import { setTimeout as sleep } from 'node:timers/promises'
import { Pool } from 'undici'
import WebSocket from 'ws'
import { smallApp } from '../tests/rails/small-app.mjs'
import { tokensIn } from '../tests/rails/support.mjs'
import { slowly, webService } from '../tests/support/service.mjs'
import { pace, times } from '../tests/support/wait.mjs'
import { cpuMeter } from './support/usage.mjs'

const PAGES = Number(process.argv[2] ?? 2000)
const URLS = Number(process.argv[3] ?? PAGES)
assert.ok(PAGES > 0 && URLS > 0, 'PAGES, and the number of different URLS that they want, must be positive numbers')
const [SERVICE_SECONDS, ARRIVAL_SECONDS, FALLBACK_MS, PROBE_EVERY_MS] = [10, 8, 10_000, 20]

const cleanUps = []
const lifetime = { after: (cleanUp) => cleanUps.unshift(cleanUp) }
const service = await webService(lifetime, ({ path }) => slowly(path.startsWith('/warm') ? 0.1 : SERVICE_SECONDS, 'the answer'))
const app = await smallApp(lifetime, { SIDEFETCH_POLL_FALLBACK: undefined, SIDEFETCH_READ_TIMEOUT: undefined })
// As a proxy in front would, with more connections than Puma has threads.
const [visitors, others] = times(2, () => new Pool(app.url, { connections: 32 }))
const counts = { waiting: 0, most: 0, filled: 0, byHint: 0, polls: 0 }

async function request(pool, options) {
  const { statusCode, headers, body } = await pool.request({ method: 'GET', ...options })
  assert.equal(statusCode, 200)
  return { text: await body.text(), cookie: [headers['set-cookie'] ?? []].flat().map((line) => line.split(';')[0]).join('; ') }
}

/** Does what the browser script does: listens, and polls on a hint or when none has come for a while. */
async function visit(path) {
  const { text, cookie } = await request(visitors, { path: app.hole(service.url(path)).slice(app.url.length) })
  if (text.includes('the answer')) return counts.filled++
  const channel = text.match(/data-sidefetch-channel="([^"]+)"/)[1]
  const socket = new WebSocket(`${app.url.replace('http', 'ws')}/sidefetch/app/sidefetch?protocol=7`)
  let hint
  const nextHint = () => new Promise((resolve) => (hint = () => resolve('hint')))
  let hinted = nextHint()
  socket.on('open', () => socket.send(JSON.stringify({ event: 'pusher:subscribe', data: { channel } })))
  socket.on('message', (frame) => JSON.parse(frame).event === 'poll' && hint())
  counts.most = Math.max(counts.most, ++counts.waiting)

  for (let tokens = tokensIn(text), patience = FALLBACK_MS; ; patience *= 1.5) {
    const reason = await Promise.race([hinted, sleep(patience, 'fallback', { ref: false })])
    hinted = nextHint()
    counts.polls++
    const body = JSON.stringify({ tokens, channel, reason })
    const poll = await request(visitors, { method: 'POST', path: '/sidefetch', headers: { cookie, 'content-type': 'application/json' }, body })
    const [{ state, token, html }] = JSON.parse(poll.text).fragments
    tokens = [token]
    if (state === 'pending') continue
    if (html?.includes('the answer')) counts.filled++
    if (reason === 'hint') counts.byHint++
    break
  }
  counts.waiting--
  socket.terminate()
}

/** Asks for a page with no hole at an even rate until `work` is done. Gives the latencies, and whether all pages were waiting at each. */
async function probe(work) {
  const samples = []
  let done = false
  for (const finished = work.finally(() => (done = true)); !done; await Promise.race([finished, sleep(PROBE_EVERY_MS)])) {
    const [began, allWait] = [performance.now(), counts.waiting === PAGES && counts.polls === 0]
    samples.push(request(others, { path: '/plain' }).then(() => ({ allWait, ms: performance.now() - began })))
  }
  return Promise.all(samples)
}

function row(name, samples) {
  const sorted = samples.map(({ ms }) => ms).sort((a, b) => a - b)
  const at = (share) => (sorted.length ? `${sorted[Math.ceil(sorted.length * share) - 1].toFixed(1)} ms` : '')
  return `| ${name} | ${sorted.length} | ${at(0.5)} | ${at(0.99)} |`
}

await probe(pace(times(500, (number) => `/warm/${number}`), 5, visit))
Object.assign(counts, { most: 0, filled: 0, byHint: 0, polls: 0 })
service.calls.length = 0
const idle = await probe(sleep(3000))
const [began, cpu] = [performance.now(), cpuMeter([app])]
const busy = await probe(pace(times(PAGES, (number) => `/${number % URLS}`), ARRIVAL_SECONDS, visit))
console.log(`${os.availableParallelism()} cores of ${os.cpus()[0].model}

${counts.filled} of ${PAGES} pages filled in ${((performance.now() - began) / 1000).toFixed(0)} s, ${counts.byHint} on a hint. ${counts.most} waited at once. The service got ${service.calls.length} calls. Puma took ${(cpu() / 1e6).toFixed(1)} s of CPU.

| A page with no hole | Requests | Median | p99 |
|---|--:|--:|--:|
${row('With none waiting', idle)}
${row('While all wait, before the first poll', busy.filter(({ allWait }) => allWait))}
${row('From the first arrival to the last fill', busy)}`)

await Promise.all([visitors.close(), others.close()])
await app.kill('SIGTERM')
for (const cleanUp of cleanUps) await cleanUp()
