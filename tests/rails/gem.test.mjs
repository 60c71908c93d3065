// Runs the gem's Minitest suites. Each has a process of its own, since one must have no Rails and two have an app each.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { run } from '../support/processes.mjs'
import { hang, webService } from '../support/service.mjs'
import { gemDir, rubyEnv } from './support.mjs'

async function minitest(t, suite, env, ...options) {
  const load = `Dir["test/${suite}/*_test.rb"].each { |file| require "./#{file}" }`
  // Rails's Minitest plugin would load Rails.
  const { code, log } = await run(['ruby', '-Ilib', '-Itest', '-e', load, '--', '--no-plugins', ...options], { cwd: gemDir, env: rubyEnv(env), seconds: 150 })
  assert.equal(code, 0, log)
  const summary = log.match(/^[1-9]\d* runs, .* 0 skips$/m)
  assert.ok(summary, log)
  t.diagnostic(summary[0])
}

// What test/daemon expects to find at TEST_SERVICE.
function serviceFor(t, site) {
  const counts = new Map()
  return webService(t, ({ path, url, method, body, headers }) => {
    counts.set(url, (counts.get(url) ?? 0) + 1)
    const json = { url, method, body, who: headers['x-who'], calls: counts.get(url) }
    const replies = {
      '/echo': () => ({ json }),
      '/no-store': () => ({ json, headers: { 'cache-control': 'no-store' } }),
      '/latin': () => ({ body: Buffer.from('Köln', 'latin1'), headers: { 'content-type': 'text/plain; charset=ISO-8859-1' } }),
      '/large': () => '0123456789'.repeat(200_000),
      '/hang': hang,
      '/hinted': () => String(site.hints.has(url.split('?')[1])),
    }
    return (replies[path] ?? (() => ({ status: 404, body: 'gone' })))()
  })
}

async function againstDaemon(t, options, ...minitestOptions) {
  const site = await deployment(t, { gateways: 1, ...options })
  const service = await serviceFor(t, site)
  await minitest(t, 'daemon', { ...site.env, SIDEFETCH_URL: site.url, TEST_SERVICE: service.origin }, ...minitestOptions)
}

test('the gem agrees with the shared fixtures, and works without Rails', (t) => minitest(t, 'plain'))

test('holes are rendered, polled and guarded', (t) => minitest(t, 'holes'))

test('the gem works in an api_only app', (t) => minitest(t, 'api_only'))

test('requests wait in RabbitMQ for a worker', async (t) => minitest(t, 'broker', (await deployment(t, { workers: 0 })).env))

test('both transports keep the same promises', (t) => againstDaemon(t, {}))

test('both transports hint through Pusher where PUSHER_URL is set', (t) => againstDaemon(t, { hints: 'pusher' }, '--name=/hint/'))
