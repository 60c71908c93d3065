// Measures the example app on 5 Puma threads with a 1 s service, inline and through Sidefetch, and the helper's cost.
// Usage: SIDEFETCH_BIN=target/release/sidefetch node bench/rails.mjs [SECONDS]
import assert from 'node:assert/strict'
import os from 'node:os'
import { Pool } from 'undici'
import { cookiesOf, exampleApp, exampleDir, rubyEnv, tokensIn } from '../tests/rails/support.mjs'
import { deployment } from '../tests/support/deployment.mjs'
import { run } from '../tests/support/processes.mjs'
import { slowly, webService } from '../tests/support/service.mjs'
import { times } from '../tests/support/wait.mjs'

// As many as Puma has threads, so that no page waits in a queue.
const VISITORS = 5
const SECONDS = Number(process.argv[2] ?? 8)
assert.ok(SECONDS > 0, 'SECONDS, the length of each load, must be a positive number')

const cleanUps = []
const lifetime = { after: (cleanUp) => cleanUps.unshift(cleanUp) }
const service = await webService(lifetime, () => slowly(1, { json: { seconds: 1 } }))
const site = await deployment(lifetime, { gateways: 1 })
const env = { ...site.env, SIDEFETCH_URL: site.url, SERVICES_URL: service.origin, RAILS_ENV: 'production' }
const app = await exampleApp(lifetime, { ...env, WEB_CONCURRENCY: 0 })
const pool = new Pool(app.url, { connections: VISITORS })
const cookie = cookiesOf(await fetch(`${app.url}/compare/sidefetch?id=first`))

async function request(options) {
  const { statusCode, body } = await pool.request({ method: 'GET', ...options, headers: { cookie, ...options.headers } })
  assert.equal(statusCode, 200)
  return body.text()
}

/** Repeats `step` from every visitor while `more()`. Resolves to the rate a second and the p99 in milliseconds. */
async function load(more, step) {
  const latencies = []
  const began = performance.now()
  await Promise.all(times(VISITORS, async () => {
    while (more()) {
      const start = performance.now()
      await step()
      latencies.push(performance.now() - start)
    }
  }))
  latencies.sort((a, b) => a - b)
  return { rate: (latencies.length * 1000) / (performance.now() - began), p99: latencies[Math.ceil(latencies.length * 0.99) - 1] }
}

function lasting(seconds) {
  const end = performance.now() + seconds * 1000
  return () => performance.now() < end
}

let pages = 0
const page = (way) => request({ path: `/compare/${way}?id=${++pages}` })
const inline = await load(lasting(SECONDS), () => page('inline'))
await load(lasting(1), () => page('sidefetch'))
const waiting = []
const sidefetch = await load(lasting(SECONDS), async () => waiting.push(await page('sidefetch')))

await site.hinted(waiting.map((html) => html.match(/data-sidefetch-channel="([^"]+)"/)[1]))
const polls = await load(() => waiting.length > 0, async () => {
  const body = JSON.stringify({ tokens: tokensIn(waiting.shift()), reason: 'hint' })
  assert.match(await request({ method: 'POST', path: '/sidefetch', headers: { 'content-type': 'application/json' }, body }), /Answered in 1 s/)
})

const helper = await run(['ruby', 'bench/helper_cost.rb'], { cwd: exampleDir, env: rubyEnv(env) })
assert.equal(helper.code, 0, helper.log)
const cost = JSON.parse(helper.stdout.trim().split('\n').at(-1))

const row = (name, rate, p99) => `| ${name} | ${rate.toFixed(rate < 10 ? 1 : 0)} | ${(rate / inline.rate).toFixed(0)} | | ${p99} |`
const helperRow = (name, { median, p99 }) => `| ${name} | | | ${median.toFixed(2)} ms | ${p99.toFixed(2)} ms |`
console.log(`${os.availableParallelism()} cores of ${os.cpus()[0].model}

| | Pages a second | Times inline | Median | p99 |
|---|--:|--:|--:|--:|
${row('Service called inline', inline.rate, `${inline.p99.toFixed(0)} ms`)}
${row('Through Sidefetch', sidefetch.rate, `${sidefetch.p99.toFixed(0)} ms`)}
${row("Through Sidefetch, counting each page's poll", 1 / (1 / sidefetch.rate + 1 / polls.rate), `${polls.p99.toFixed(0)} ms a poll`)}
${helperRow('The helper, on a hit', cost.hit)}
${helperRow('The helper, on a miss', cost.miss)}`)

await pool.close()
for (const cleanUp of cleanUps) await cleanUp()
