// The ES module where there is no DOM, against a stand-in for a Pusher server that has no cache channels.
import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { WebSocket, WebSocketServer } from 'ws'
import { watch } from '../../clients/browser/dist/sidefetch.mjs'
import { webService } from '../support/service.mjs'
import { until } from '../support/wait.mjs'
import { recorder } from './recorder.mjs'

globalThis.WebSocket = WebSocket

async function pusherServer(t) {
  const http = await webService(t, () => ({ status: 404 }))
  const sockets = new WebSocketServer({ server: http.server })
  const [paths, frames] = [[], []]
  sockets.on('connection', (socket, request) => {
    const send = (frame) => socket.send(JSON.stringify(frame))
    paths.push(request.url)
    send({ event: 'pusher:connection_established', data: '{"socket_id":"1.1","activity_timeout":120}' })
    socket.on('message', (text) => {
      const { event, data } = JSON.parse(text)
      frames.push(event)
      if (event === 'pusher:subscribe') send({ event: 'pusher_internal:subscription_succeeded', channel: data.channel, data: '{}' })
    })
  })
  const sendRaw = (text) => sockets.clients.forEach((socket) => socket.send(text))
  return {
    http,
    paths,
    frames,
    sendRaw,
    send: (event, channel) => sendRaw(JSON.stringify({ event, channel, data: '{}' })),
    hangUp: (code) => sockets.clients.forEach((socket) => socket.close(code)),
    watch(channel) {
      const polls = recorder()
      t.after(watch({ channel, poll: polls.poll, key: 'k3y', socketUrl: `ws://${http.authority}`, fallback: 600_000 }).stop)
      return polls
    },
  }
}

describe('with another Pusher server', { concurrency: true }, () => {
  test('even a channel named cache- is polled once on subscribing, then on hints', async (t) => {
    const server = await pusherServer(t)
    const polls = server.watch('cache-page')
    await polls.saw('subscribed')
    server.send('poll', 'cache-page')
    await polls.saw('subscribed', 'hint')
    assert.deepEqual(server.paths, ['/app/k3y?protocol=7'])
  })

  test('a watch that joins a subscribed channel is polled too', async (t) => {
    const server = await pusherServer(t)
    const first = server.watch('page')
    await first.saw('subscribed')
    await server.watch('page').saw('subscribed')
    await first.saw('subscribed')
    assert.deepEqual(server.frames, ['pusher:subscribe'])
  })

  test('it polls once after a reconnect, and never tries a long poll', async (t) => {
    const server = await pusherServer(t)
    const polls = server.watch('page')
    await polls.saw('subscribed')
    server.hangUp(4200)
    await polls.saw('subscribed', 'reconnect')
    assert.deepEqual(server.http.calls, [])
  })

  test('junk and other events cause no poll, and a ping is answered', async (t) => {
    const server = await pusherServer(t)
    const polls = server.watch('page')
    await polls.saw('subscribed')
    for (const junk of ['', '{', 'null', '7', '{"event":"poll"}', Buffer.from([0, 255])]) server.sendRaw(junk)
    server.send('poll', 'another-page')
    server.send('chat', 'page')
    server.send('pusher:cache_miss', 'page')
    server.send('pusher:ping')
    await until('a pong', () => server.frames.includes('pusher:pong'))
    await polls.saw('subscribed')
  })

  test('a watch without a channel, a poll function or a server is refused', () => {
    const options = { channel: 'page', poll: () => false, socketUrl: 'ws://127.0.0.1' }
    for (const name of Object.keys(options)) assert.throws(() => watch({ ...options, [name]: undefined }), TypeError)
  })
})
