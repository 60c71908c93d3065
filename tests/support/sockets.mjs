// Clients of a gateway: raw frames, and the stock Pusher libraries.
import PusherServer from 'pusher'
import PusherClient from 'pusher-js'
import WebSocket from 'ws'
import { hmac } from './pusher.mjs'
import { until } from './wait.mjs'

class RawSocket {
  /** Every frame received, parsed; and how many WebSocket pings. */
  frames = []
  pings = 0
  closeCode
  #taken = new Set()

  constructor(url, options) {
    this.ws = new WebSocket(url, options)
    this.ws.on('message', (text) => this.frames.push(JSON.parse(text)))
    this.ws.on('ping', () => this.pings++)
    this.ws.on('error', (error) => (this.error = error))
    this.ws.on('close', (code) => Object.assign(this, { closeCode: code, closedAt: Date.now() }))
  }

  send(event, data, more) {
    this.ws.send(JSON.stringify({ event, data, ...more }))
  }

  /** The frames of one event so far. */
  all(event) {
    return this.frames.filter((frame) => frame.event === event)
  }

  /** Waits for a frame of `event` that no earlier call returned. */
  async next(event) {
    const what = () => `${event} after ${JSON.stringify(this.frames.slice(-3))} (close code ${this.closeCode})`
    const frame = await until(what, () => this.all(event).find((each) => !this.#taken.has(each)))
    this.#taken.add(frame)
    return frame
  }

  subscribe(channel, auth) {
    this.send('pusher:subscribe', { channel, auth })
    return this.next('pusher_internal:subscription_succeeded')
  }

  /** A ping and its pong: the socket is open, and the gateway has read what was sent before. */
  roundTrip() {
    this.send('pusher:ping', {})
    return this.next('pusher:pong')
  }

  /** Waits for the close code. */
  closed(seconds) {
    return until('the socket to close', () => this.closeCode, seconds)
  }
}

/** Opens a WebSocket to a gateway for the length of the test, without waiting. Other options go to `ws`. */
export function openSocket(t, gateway, { key = 'sidefetch', ...options } = {}) {
  const socket = new RawSocket(`ws://127.0.0.1:${gateway.port}/app/${key}?protocol=7&client=test&version=1.0`, options)
  t.after(() => socket.ws.terminate())
  return socket
}

/** As `openSocket`, but waits for the greeting and sets `id`. */
export async function connect(t, gateway, options) {
  const socket = openSocket(t, gateway, options)
  socket.id = JSON.parse((await socket.next('pusher:connection_established')).data).socket_id
  return socket
}

/** What an app answers when the socket `socketId` asks to join a private channel. */
export const channelAuth = ({ key, secret }, socketId, channel) => `${key}:${hmac(secret, `${socketId}:${channel}`)}`

/** The official server SDK, pointed at a gateway of the deployment `site`. */
export function serverSdk(site, gateway = site.gateways[0]) {
  return new PusherServer({ appId: site.appId, key: site.key, secret: site.secret, host: '127.0.0.1', port: gateway.port, useTLS: false })
}

/** Stock pusher-js, with `join(channel)`, which resolves once subscribed to the list that collects its `[event, data]`. */
export function pusherJs(t, site, gateway = site.gateways[0]) {
  const client = new PusherClient(site.key, {
    cluster: 'none',
    wsHost: '127.0.0.1',
    wsPort: gateway.port,
    wssPort: gateway.port,
    forceTLS: false,
    // Without this, pusher-js falls back to pusher.com.
    enabledTransports: ['ws'],
    channelAuthorization: {
      customHandler: ({ socketId, channelName }, done) => done(null, serverSdk(site, gateway).authorizeChannel(socketId, channelName)),
    },
  })
  t.after(() => client.disconnect())
  client.join = async (name) => {
    const events = []
    const channel = client.subscribe(name).bind_global((event, data) => event.startsWith('pusher') || events.push([event, data]))
    await until(`a subscription to ${name}`, () => channel.subscribed)
    return events
  }
  return client
}
