// Runs the gem's Minitest suites. Each has a process of its own, since one must have no Rails and several have an app each.
import { test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { hang, slowly, webService } from '../support/service.mjs'
import { minitest } from './support.mjs'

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
      '/slow': () => slowly(1, { json }),
      '/called': () => String(counts.has(url.replace('/called', '/slow'))),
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

test("holes work with Rails's generated authentication", (t) => minitest(t, 'rails_authentication'))

test('the gem works in an api_only app', (t) => minitest(t, 'api_only'))

test('requests wait in RabbitMQ for a worker', async (t) => minitest(t, 'broker', (await deployment(t, { workers: 0 })).env))

test('both transports keep the same promises', (t) => againstDaemon(t, {}))

test('both transports hint through Pusher where PUSHER_URL is set', (t) => againstDaemon(t, { hints: 'pusher' }, '--name=/hint/'))
