// Pusher's HTTP API: its signature, and a stand-in server that checks it.
import { createHash, createHmac } from 'node:crypto'
import { webService } from './service.mjs'

const md5 = (text) => createHash('md5').update(text).digest('hex')

/** Hex HMAC-SHA256, which Pusher uses for API calls and for private channels. */
export const hmac = (secret, text) => createHmac('sha256', secret).update(text).digest('hex')

function signature(secret, path, parameters) {
  const query = Object.keys(parameters).sort().map((name) => `${name}=${parameters[name]}`)
  return hmac(secret, `POST\n${path}\n${query.join('&')}`)
}

/** `path` with the query that signs a POST of `body`. `time` is in Unix seconds. */
export function signedPath({ key, secret, path, body, time = Math.floor(Date.now() / 1000) }) {
  const parameters = { auth_key: key, auth_timestamp: time, auth_version: '1.0', body_md5: md5(body) }
  return `${path}?${new URLSearchParams({ ...parameters, auth_signature: signature(secret, path, parameters) })}`
}

function faultIn(call, { key, secret }) {
  const { auth_signature: given, ...parameters } = Object.fromEntries(new URLSearchParams(call.url.split('?')[1]))
  if (call.method !== 'POST' || call.path !== '/apps/7/events') return `unexpected ${call.method} ${call.path}`
  if (parameters.auth_key !== key || parameters.auth_version !== '1.0') return 'wrong key or version'
  if (!(Math.abs(parameters.auth_timestamp - Date.now() / 1000) < 600)) return 'stale timestamp'
  if (parameters.body_md5 !== md5(call.body)) return 'wrong body_md5'
  if (given !== signature(secret, call.path, parameters)) return 'wrong signature'
  if (JSON.parse(call.body).channels?.length > 100) return 'over 100 channels'
}

/**
 * A Pusher HTTP API: a `webService` with `pusherUrl`, the accepted `triggers`, and the reasons for any `refusals`.
 * It calls `onChannel(name)` for each channel that a trigger names, and holds its answer until that has resolved.
 */
export async function pusherApi(t, onChannel = () => {}, { key = 'pusherkey', secret = 'pusher-password-canary' } = {}) {
  const [triggers, refusals] = [[], []]
  const service = await webService(t, async (call) => {
    const fault = faultIn(call, { key, secret })
    if (fault) {
      refusals.push(fault)
      return { status: 401, body: fault }
    }
    const trigger = JSON.parse(call.body)
    triggers.push(trigger)
    await Promise.all((trigger.channels ?? [trigger.channel]).map((channel) => onChannel(channel)))
    return { json: {} }
  })
  return Object.assign(service, { triggers, refusals, secret, pusherUrl: `http://${key}:${secret}@${service.authority}/apps/7` })
}
