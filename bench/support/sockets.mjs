// Browsers' sockets on a Pusher-compatible server, and an app that hints them.
import Pusher from 'pusher'
import WebSocket from 'ws'
import { batches } from './load.mjs'
import { APP } from './stage.mjs'

/** Opens one socket for the length of the run, and resolves once it has joined `channels`. Calls `onHint(channel)`. */
export function subscribe(stage, port, channels, onHint) {
  const socket = new WebSocket(`ws://127.0.0.1:${port}/app/${APP.key}?protocol=7&client=js&version=8.6.0`, { perMessageDeflate: false })
  const send = (event, data) => socket.send(JSON.stringify({ event, data }))
  let joined = 0
  stage.after(() => socket.terminate())
  return new Promise((resolve, reject) => {
    socket.on('error', reject).on('close', (code) => reject(new Error(`a socket was closed with ${code} before it subscribed`)))
    socket.on('message', (frame) => {
      const { event, channel } = JSON.parse(frame)
      if (event === 'poll') onHint(channel)
      else if (event === 'pusher:connection_established') for (const name of channels) send('pusher:subscribe', { channel: name })
      else if (event === 'pusher:ping') send('pusher:pong', {})
      else if (event === 'pusher_internal:subscription_succeeded' && ++joined === channels.length) resolve()
    })
  })
}

/** Hints `channels` through the server's Pusher HTTP API, one call at a time. */
export async function trigger(port, channels) {
  const pusher = new Pusher({ ...APP, host: '127.0.0.1', port })
  for (const batch of batches(channels)) await pusher.trigger(batch, 'poll', {})
}
