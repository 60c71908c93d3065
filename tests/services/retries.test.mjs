import assert from 'node:assert/strict'
import { test } from 'node:test'
import { describeInBothModes } from '../support/modes.mjs'
import { webService } from '../support/service.mjs'
import { times } from '../support/wait.mjs'

describeInBothModes('retries', (deploy) => {
  test('a connection error, 502, 503, 504 and 429 are tried again', async (t) => {
    const site = await deploy(t)

    for (const [index, fault] of ['reset', 502, 503, 504, 429].entries()) {
      const fail = (response) => (fault === 'reset' ? void response.destroy() : { status: fault })
      const service = await webService(t, (call, response) => (call.number === 1 ? fail(response) : 'ok'), { host: `127.0.0.${index + 1}` })

      assert.equal((await site.fetch({ url: service.url() })).state, 'ready', `after ${fault}`)
      assert.equal(service.calls.length, 2, `after ${fault}`)
    }
  })

  test('a fetch makes at most three attempts, and only one for 400, 404 and 500', async (t) => {
    const service = await webService(t, ({ path }) => ({ status: Number(path.slice(1)) }))
    const site = await deploy(t)

    for (const [status, attempts] of [[503, 3], [400, 1], [404, 1], [500, 1]]) {
      const record = await site.fetch({ url: service.url(`/${status}`) })
      assert.deepEqual([record.error, record.status, service.callsTo(`/${status}`).length], ['http_status', status, attempts])
    }
  })

  test('a budget keeps retries from multiplying the load on a struggling host', async (t) => {
    // Every other URL works, so that the breaker stays closed and only the budget holds retries back.
    const service = await webService(t, ({ path }) => (path.slice(1) % 2 ? { status: 503 } : 'ok'))
    const site = await deploy(t)

    await site.hinted(await site.publish(times(300, (number) => ({ url: service.url(`/${number}`) }))))

    // With no budget there would be 600.
    assert.ok(service.calls.length < 450, `${service.calls.length} calls for 300 requests`)
  })
})
