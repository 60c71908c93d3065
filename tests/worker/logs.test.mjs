import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { describeInBothModes } from '../support/modes.mjs'
import { webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'

const verbose = { SIDEFETCH_LOG: 'trace' }

function assertNoCanary(text) {
  assert.deepEqual(text.split('\n').filter((line) => line.includes('canary')).slice(0, 3), [])
}

describeInBothModes('logs', (deploy) => {
  test("a canary in a query string, a header or a URL's password is in no log, metric, hint or record", async (t) => {
    const handlers = {
      '/ok': () => 'ok',
      '/error': () => ({ status: 500 }),
      '/reset': (response) => void response.destroy(),
      '/loop': () => ({ status: 302, headers: { location: '/loop' } }),
      '/moved': () => ({ status: 302, headers: { location: '/ok' } }),
    }
    const service = await webService(t, ({ path }, response) => handlers[path](response))
    const site = await deploy(t, { env: verbose })
    const origins = [`http://user:canary-password@${service.authority}`, `https://${service.authority}`, `ftp://${service.authority}`]

    for (const url of [...Object.keys(handlers).map((path) => origins[0] + path), ...origins.slice(1)]) {
      const record = await site.fetch({ url: `${url}?key=canary-query`, headers: { 'x-api-key': 'canary-header' } })
      assertNoCanary(JSON.stringify({ ...record, bytes: undefined }))
    }

    assertNoCanary(await site.workers[0].metrics())
    assertNoCanary(JSON.stringify(site.pusher.triggers))
    await site.workers[0].kill('SIGTERM')
    assertNoCanary(site.log)
    assert.ok(!site.log.includes(site.secret))
  })

  test('SIDEFETCH_LOG_FORMAT=json writes JSON lines, one for each failure', async (t) => {
    const service = await webService(t, () => ({ status: 500 }))
    const site = await deploy(t, { env: { SIDEFETCH_LOG_FORMAT: 'json' } })

    await site.hinted(await site.publish(times(3, (number) => ({ url: service.url(`/${number}`) }))))
    await site.workers[0].kill('SIGTERM')

    const lines = site.workers[0].stderr.trim().split('\n')
    for (const line of lines) assert.equal(typeof JSON.parse(line), 'object')
    assert.equal(lines.filter((line) => line.includes('http_status')).length, 3)
  })
})

describe("the password in a service's URL is in no log", { concurrency: true }, () => {
  test('when RabbitMQ refuses it', async (t) => {
    const site = await deployment(t, { workers: 0 })
    const url = Object.assign(new URL(site.env.AMQP_URL), { password: 'canary-password' })

    const worker = await site.start('worker', { env: { ...verbose, AMQP_URL: url.href }, ready: false })
    await until('a complaint', () => /WARN|ERROR/.test(worker.log))
    await worker.kill('SIGTERM')

    assertNoCanary(worker.log)
  })

  test('when memcached does not answer as it should', async (t) => {
    const impostor = await webService(t)
    const site = await deployment(t, { workers: 0 })
    const env = { ...verbose, MEMCACHE_SERVERS: `memcached://user:canary-password@${impostor.authority}` }

    const worker = await site.start('worker', { env, ready: false })
    await until('a second try', async () => (await worker.status('/readyz')) && impostor.connections >= 2)
    await worker.kill('SIGTERM')

    assertNoCanary(worker.log)
  })

  test('when Pusher refuses it', async (t) => {
    const service = await webService(t)
    const pusher = await webService(t, () => ({ status: 401, body: 'Invalid signature' }))
    const site = await deployment(t, { env: { ...verbose, PUSHER_URL: `http://key:canary-password@${pusher.authority}/apps/1` } })

    await site.publish({ url: service.url() })
    await until('a complaint', () => pusher.calls.length > 0 && /WARN|ERROR/.test(site.log))
    await site.workers[0].kill('SIGTERM')

    assertNoCanary(site.log)
    assert.doesNotMatch(site.log, /auth_signature/)
  })

  test('when the URL does not parse', async (t) => {
    const site = await deployment(t, { workers: 0 })

    for (const [name, scheme] of [['AMQP_URL', 'amqp'], ['MEMCACHE_SERVERS', 'memcached'], ['PUSHER_URL', 'http']]) {
      const { code, log } = await site.cli(['worker'], { [name]: `${scheme}://user:canary-password@127.0.0.1:port/apps/1` })
      assert.ok(code > 0, `${name} gave ${code}`)
      assert.match(log, new RegExp(name))
      assertNoCanary(log)
    }
  })
})
