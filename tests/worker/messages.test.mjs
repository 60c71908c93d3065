import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { recordKey } from '../support/records.mjs'
import { gate, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'

describe('messages in, records and hints out', { concurrency: 4 }, () => {
  test('a malformed message is rejected with a reason, and the next message is served', async (t) => {
    const service = await webService(t)
    const site = await deployment(t)
    const url = service.url('/rejected')
    const messages = {
      'a null url': '{"url":null}',
      'text that is not JSON': 'fetch me the rates',
      'an empty message': '',
      'a 2 MB message': { url, method: 'POST', idempotent: true, body: 'x'.repeat(2_000_000) },
      'an unknown field': { url, colour: 'red' },
      'an illegal channel name': { url, channel: 'no spaces' },
      'a POST that is not idempotent': { url, method: 'POST' },
      'a DELETE': { url, method: 'DELETE' },
    }

    for (const [name, message] of Object.entries(messages)) {
      await t.test(name, async () => {
        await site.broker.publish(message)
        const copy = await until('the rejected copy', () => site.broker.take('rejected'))
        assert.match(String(copy.properties.headers['x-reason'] ?? ''), /\w/)
        assert.equal((await site.fetch({ url: service.url(`/next/${encodeURIComponent(name)}`) })).state, 'ready')
      })
    }
    assert.deepEqual(service.callsTo('/rejected'), [])
  })

  test('a rejected copy keeps no query string, header value or body', async (t) => {
    const service = await webService(t)
    const site = await deployment(t)
    const url = service.url('/?key=canary-query')
    const messages = [
      { url, method: 'POST', headers: { authorization: 'canary-header' }, body: 'canary-body' },
      { url, headers: 'canary-header' },
      `{"url": "${url}", "body": "canary-body`,
    ]

    for (const message of messages) {
      await site.broker.publish(message)
      const copy = await until('the rejected copy', () => site.broker.take('rejected'))
      assert.doesNotMatch(`${copy.content} ${JSON.stringify(copy.properties)}`, /canary/)
    }
    assert.doesNotMatch(site.log, /canary/)
  })

  test('a request with no channel only warms the store, with a record that any client can read', async (t) => {
    const service = await webService(t, () => ({ json: { rate: 1.08 } }))
    const site = await deployment(t)
    const request = { url: service.url('/rates') }

    await site.broker.publish(request)
    const item = await until('the record', () => site.memcached.get(recordKey(site.namespace, request)))
    await site.fetch({ ...request, channel: 'later' })

    assert.equal(item.flags, 0)
    assert.equal((await site.record(request)).body, '{"rate":1.08}')
    assert.deepEqual([...site.hints.keys()], ['later'])
    assert.equal(service.calls.length, 1)
  })

  test('a request that nobody waits for any more is hinted, starts no fetch and writes nothing', async (t) => {
    const service = await webService(t)
    const site = await deployment(t)
    const request = { url: service.url('/late') }

    await site.hinted(await site.publish({ ...request, asked_at: Date.now() - 20_000, timeout: 5 }))

    assert.equal(await site.record(request), null)
    assert.equal(service.calls.length, 0)
  })

  test('hints to Pusher are signed, say only "poll", and are batched under load', async (t) => {
    const answer = gate()
    const service = await webService(t, () => answer)
    const site = await deployment(t)

    const channels = await site.publish(times(250, () => ({ url: service.url('/popular') })))
    await until('the worker to hold them', async () => (await site.workers[0].metric('sidefetch_unacknowledged')) >= 250)
    answer.open('ok')
    await site.hinted(channels)

    const { triggers, refusals } = site.pusher
    assert.deepEqual(refusals, [])
    assert.ok(triggers.length < channels.length / 2, `${triggers.length} calls`)
    for (const trigger of triggers) {
      assert.deepEqual({ ...trigger, channels: undefined }, { name: 'poll', data: '{}', channels: undefined })
      assert.equal(new Set(trigger.channels).size, trigger.channels.length)
    }
  })

  test('without PUSHER_URL a hint is a message on the hint exchange that names only the channel', async (t) => {
    const service = await webService(t)
    const site = await deployment(t, { hints: 'gateway' })
    const messages = []
    await site.broker.onHint((message) => messages.push(JSON.parse(message)))

    await site.fetch({ url: service.url(), channel: 'page-4f9c' })

    await until('the message', () => messages.length > 0)
    assert.deepEqual(messages, [{ channel: 'page-4f9c' }])
  })

  test('an app can declare the exchange and the request queue just as the worker does', async (t) => {
    const site = await deployment(t)
    const channel = await site.broker.channel()

    await channel.assertExchange(site.namespace, 'direct', { durable: true })
    const { consumerCount } = await channel.assertQueue(`${site.namespace}.requests`, { durable: true })

    assert.equal(consumerCount, 1)
  })
})
