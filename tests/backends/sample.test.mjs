// A sample of the product on each back end that the other suites do not use by default. bin/test-backends runs them all.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { describe, test } from 'node:test'
import { assertDoctorPasses, echoService } from '../operations/support.mjs'
import { deployment } from '../support/deployment.mjs'
import { gate, hang, webService } from '../support/service.mjs'
import { connect } from '../support/sockets.mjs'
import { times, until } from '../support/wait.mjs'
import { MiB } from './support.mjs'

describe('every back end', { concurrency: 3 }, () => {
  for (const backend of ['redis', 'file', 'rabbit-redis']) {
    describe(backend, () => {
      test('a crowd shares one call, hears of it on its socket, and then reads the answer', async (t) => {
        const answer = gate()
        const service = await webService(t, () => answer)
        const site = await deployment(t, { backend, workers: 2, gateways: 1 })
        const [socket, request] = [await connect(t, site.gateways[0]), { url: service.url() }]
        await socket.subscribe('page')

        await site.publish([...times(99, () => request), { ...request, channel: 'page' }])
        await until('the call', () => service.calls.length > 0)
        answer.open('shared')
        await socket.next('poll')

        assert.deepEqual([(await site.record(request)).body, service.calls.length], ['shared', 1])
      })

      test('a record may be as large as SIDEFETCH_MAX_RESPONSE', async (t) => {
        const body = randomBytes(8 * MiB)
        const service = await webService(t, () => body)
        const site = await deployment(t, { backend, hints: 'pusher' })

        assert.ok((await site.fetch({ url: service.url() })).bytes.equals(body))
      })

      test('doctor, explain, the metrics and the dashboard all see it', async (t) => {
        const service = await echoService(t)
        const site = await deployment(t, { backend, gateways: 1, hints: 'pusher' })
        await site.fetch({ url: service.url('/a') })

        assert.match(await assertDoctorPasses(site), backend === 'file' ? /data file: in use/ : /Redis at 127.0.0.1:\d+: \w+ \d/)
        assert.match((await site.cli(['explain', service.url('/a')])).stdout, backend === 'file' ? /ready, status 200/ : /ready, status 200.*0 queued/s)
        assert.equal(await site.gateways[0].metric('sidefetch_backlog'), 0)
        const headers = { authorization: `Basic ${btoa(`:${site.secret}`)}` }
        const fleet = async () => (await (await fetch(`${site.url}/dashboard/data`, { headers })).json()).processes
        await until('every process to report', async () => (await fleet()).length === site.processes.length)
      })
    })
  }

  test('on Redis a host that hangs fills its lane, and is refused while others are served', async (t) => {
    const hanging = await webService(t, hang)
    const site = await deployment(t, { backend: 'redis', gateways: 1, env: { SIDEFETCH_CONCURRENCY: 20, SIDEFETCH_QUEUE_LIMIT: 20 } })
    let number = 0

    await until('a refusal', async () => (await site.api('/v1/fetch', times(5, () => ({ url: hanging.url(`/${number++}`) })))).status === 503)

    const other = await webService(t, () => 'ok', { host: '127.0.0.2' })
    await until('another host to be served', async () => (await site.api('/v1/fetch?wait=10', { url: other.url() })).status === 200)
  })

  test('settings that name two stores, or a data file beside a server, are an error that names them', async (t) => {
    const site = await deployment(t, { backend: 'redis', workers: 0 })

    for (const [name, value] of [['MEMCACHE_SERVERS', `127.0.0.1:${site.redis.port}`], ['SIDEFETCH_DATA', '/nowhere/data']]) {
      const { code, stderr } = await site.cli(['worker'], { [name]: value })
      assert.equal(code, 1)
      assert.ok(stderr.includes(name) && stderr.includes('SIDEFETCH_REDIS_URL'), stderr)
    }
  })
})
