import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { describe, test } from 'node:test'
import { assertDoctorBlames, assertDoctorPasses, assertServes, echoService } from '../operations/support.mjs'
import { certificates } from '../support/certificates.mjs'
import { deployment } from '../support/deployment.mjs'
import { freePort } from '../support/ports.mjs'
import { proxy } from '../support/proxy.mjs'
import { gate, slowly, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'
import { MiB, outageLines, redisFor, untilNotReady } from './support.mjs'

const onRedis = (t, options) => deployment(t, { backend: 'redis', gateways: 1, hints: 'pusher', ...options })
const at = (url, env) => ({ env: { SIDEFETCH_REDIS_URL: url, ...env } })

describe('Redis', { concurrency: 5 }, () => {
  test("a killed worker's requests are taken over within 15 s", async (t) => {
    const service = await webService(t, (call) => (call.number === 1 ? gate() : 'from the successor'))
    const site = await onRedis(t)
    const channels = await site.publish({ url: service.url() })
    await until('the first call', () => service.calls.length === 1)
    await site.start('worker')

    await site.workers[0].kill('SIGKILL')
    const killed = Date.now()
    await site.hinted(channels)

    t.diagnostic(`taken over after ${service.calls[1].at - killed} ms`)
    assert.ok(service.calls[1].at - killed <= 15_000)
  })

  test('a live worker keeps a request for longer than a dead one would', async (t) => {
    const service = await webService(t, () => slowly(14, 'at last'))
    const site = await onRedis(t, { workers: 2 })

    const [channel] = await site.publish({ url: service.url() })
    await site.hinted(channel)

    assert.deepEqual([service.calls.length, site.hints.get(channel).length, outageLines(site, 'the request queue')], [1, 1, []])
  })

  test('requests outlive a crash of a Redis that has an append-only file', async (t) => {
    const [server, service] = [await redisFor(t, '--appendonly', 'yes', '--appendfsync', 'always'), await echoService(t)]
    const site = await onRedis(t, { workers: 0, ...at(server.url) })
    const channels = await site.publish(times(50, (number) => ({ url: service.url(`/${number}`) })))

    await server.stop()
    await untilNotReady(site.gateways[0])
    assert.equal((await site.api('/v1/fetch', { url: service.url() })).status, 503)
    await site.start('worker', { ready: false })
    await server.start()

    await site.hinted(channels)
  })

  test('after a failover, processes leave the old primary for the new one', async (t) => {
    const [old, successor] = [await redisFor(t), await redisFor(t)]
    const route = { port: old.port }
    const address = await proxy(() => route.port)
    const site = await onRedis(t, at(`redis://127.0.0.1:${address.port}`))
    await assertServes(t, site)

    await old.command('REPLICAOF', '127.0.0.1', successor.port)
    await until('the log to say so', () => site.processes.every(({ log }) => log.includes('a replica, not the primary')))
    route.port = successor.port

    await Promise.all(site.processes.map((child) => child.ready()))
    const service = await echoService(t)
    await until('an answer', async () => (await site.api('/v1/fetch?wait=5', { url: service.url() })).status === 200)
    assert.ok((await successor.keys('*:response:*')).length > 0)
  })

  test('a user whose ACL allows only the namespace can do everything, in the database that the URL names', async (t) => {
    const server = await redisFor(t)
    await server.command('ACL', 'SETUSER', 'guest', 'on', '>p@ss/word', '~ours:*', '&ours:*', '+@all', '-@dangerous')
    const url = (password) => `redis://guest:${encodeURIComponent(password)}@127.0.0.1:${server.port}/3`
    const site = await onRedis(t, { hints: 'gateway', ...at(url('p@ss/word'), { SIDEFETCH_NAMESPACE: 'ours' }) })

    await assertServes(t, site)
    await assertDoctorPasses(site)

    assert.deepEqual(String(await server.command('INFO', 'keyspace')).match(/^db\d+/gm), ['db3'])
    const log = await assertDoctorBlames(site, { SIDEFETCH_REDIS_URL: url('mistaken') }, /SIDEFETCH_REDIS_URL: the user name or password/)
    assert.ok(!log.includes('mistaken'))
    await assertDoctorBlames(site, { SIDEFETCH_NAMESPACE: 'theirs', SIDEFETCH_URL: undefined }, /SIDEFETCH_REDIS_URL: .*(access|permission)/i)
  })

  test('a certificate is checked, unless SIDEFETCH_REDIS_TLS_VERIFY is false', async (t) => {
    const [{ caFile, certFile, keyFile }, port] = [await certificates(), await freePort()]
    await redisFor(t, '--tls-port', port, '--tls-cert-file', certFile, '--tls-key-file', keyFile, '--tls-auth-clients', 'no', '--requirepass', 'secret')
    const site = await onRedis(t, at(`rediss://:secret@127.0.0.1:${port}`, { SIDEFETCH_REDIS_TLS_VERIFY: 'false' }))

    await assertServes(t, site)
    await assertDoctorBlames(site, { SIDEFETCH_REDIS_TLS_VERIFY: undefined }, /SIDEFETCH_REDIS_TLS_VERIFY=false/)
    await assertDoctorPasses(site, { SIDEFETCH_REDIS_TLS_VERIFY: undefined, SSL_CERT_FILE: caFile })
  })

  test('Cluster is refused at the start', async (t) => {
    const cluster = await redisFor(t, '--cluster-enabled', 'yes', '--cluster-port', await freePort())
    const site = await onRedis(t, { workers: 0 })

    for (const url of [cluster.url, `${cluster.url}/1`]) {
      const { code, stderr } = await site.cli(['worker'], { SIDEFETCH_REDIS_URL: url })
      assert.equal(code, 1)
      assert.match(stderr, /SIDEFETCH_REDIS_URL: Redis in cluster mode is not supported/)
    }
  })

  test('a full Redis is one outage in the log, in which stored answers are still given and no call is repeated', async (t) => {
    const answer = gate()
    const service = await webService(t, ({ path }) => (path === '/held' ? answer : 'stored'))
    const site = await onRedis(t)
    await site.fetch({ url: service.url('/stored') })
    const channels = await site.publish({ url: service.url('/held') })
    await until('the call', () => service.calls.length === 2)

    await site.redis.command('CONFIG', 'SET', 'maxmemory', 1)
    answer.open('after the outage')
    await Promise.all(site.processes.map(untilNotReady))
    assert.equal((await site.api('/v1/fetch', { url: service.url('/stored') })).json.body, 'stored')
    const refusal = await site.api('/v1/fetch', { url: service.url('/new') })
    assert.deepEqual([refusal.status, refusal.json.message], [503, 'Redis has no room left'])
    await assertDoctorBlames(site, {}, /Redis is full/)
    await until('the worker to give its requests back', async () => (await site.consumers()) === 0)
    await site.redis.command('CONFIG', 'SET', 'maxmemory', 0)

    await site.hinted(channels)
    await Promise.all(site.processes.map((child) => child.ready()))
    assert.equal(service.calls.length, 2)
    for (const child of site.processes) {
      assert.match(outageLines(child, 'Redis').join('\n'), /^.*Redis is full.*\n.*answering again.*$/)
    }
  })

  test('an answer that the room left cannot take fails, and stops no other', async (t) => {
    const server = await redisFor(t, '--maxmemory', '20mb')
    await server.command('SETRANGE', 'theirs', 14 * MiB, 'x')
    const service = await webService(t, () => randomBytes(7 * MiB))
    const site = await onRedis(t, at(server.url))

    assert.equal((await site.fetch({ url: service.url() })).error, 'too_large')
    await assertServes(t, site)
  })

  test('with the default size, records leave half of a small maxmemory to others', async (t) => {
    const server = await redisFor(t, '--maxmemory', '16mb')
    const service = await webService(t, () => randomBytes(100_000))
    const site = await onRedis(t, at(server.url))

    for (let number = 0; number < 200; number++) await site.fetch({ url: service.url(`/${number}`) })

    assert.ok((await server.keys('*:response:*')).length * 100_000 <= 8 * MiB)
    assert.deepEqual(outageLines(site, 'Redis'), [])
    assert.match(site.log, /SIDEFETCH_STORE_SIZE is lowered/)
  })

  test('large requests that a worker holds leave most of maxmemory to others, and room for small requests', async (t) => {
    const [server, service] = [await redisFor(t, '--maxmemory', '20mb'), await webService(t, () => gate())]
    const site = await onRedis(t, at(server.url))
    const large = (number) => ({ url: service.url(`/${number}`), method: 'POST', idempotent: true, body: 'x'.repeat(200_000) })

    let taken = 0
    while ((await site.api('/v1/fetch', large(taken))).status === 202) {
      taken++
      await until('the call', () => service.calls.length === taken)
    }

    assert.ok(taken >= 10 && taken * 200_000 <= 5 * MiB, `took ${taken}`)
    await assertServes(t, site)
    assert.deepEqual(outageLines(site, 'Redis'), [])
  })

  test('when maxmemory is lowered under what records take, the oldest go and the outage ends', async (t) => {
    const [server, service] = [await redisFor(t), await webService(t, () => randomBytes(500_000))]
    const site = await onRedis(t, at(server.url))
    const requests = times(40, (number) => ({ url: service.url(`/${number}`) }))
    for (const request of requests) await site.fetch(request)

    await server.command('CONFIG', 'SET', 'maxmemory', '16mb')

    await until('the oldest to go', async () => !(await site.record(requests[0])))
    await until('a new answer', async () => (await site.api('/v1/fetch?wait=5', { url: service.url('/new') })).status === 200)
    assert.ok(await site.record(requests.at(-1)))
  })

  test('a request leaves nothing behind but its record', async (t) => {
    const service = await echoService(t)
    const site = await onRedis(t)
    await site.fetch({ url: service.url(), headers: { authorization: 'Bearer a-token' } })

    assert.equal(await site.workers[0].kill('SIGTERM'), 0)

    assert.deepEqual(await site.redis.keys('*:queue:*'), [])
  })
})
