// Deployments with an accounts database, their apps, and a visitor to their pages who needs no browser.
import assert from 'node:assert/strict'
import { after, describe } from 'node:test'
import { sidefetch } from '../support/binary.mjs'
import { deployment } from '../support/deployment.mjs'
import { postgres } from '../support/postgres.mjs'
import { run, scratchDir } from '../support/processes.mjs'
import { connect, serverSdk } from '../support/sockets.mjs'
import { until } from '../support/wait.mjs'

export const PASSWORD = 'owner-password-canary'
/** Lets an app reach the tests' services, which are on loopback. */
export const LOOPBACK = '--private-networks'

/** A SQLite file that need not exist yet: `{ url, sql(text) }`. */
export function sqliteDatabase() {
  const url = `${scratchDir('accounts')}/accounts.db`
  async function sql(text) {
    const { code, stdout, log } = await run(['sqlite3', '-cmd', '.timeout 10000', url, text])
    assert.equal(code, 0, log)
    return stdout
  }
  return { url, sql }
}

/** Runs `sidefetch apps ...args`, which must succeed. Resolves to its output. */
export async function appsCommand(env, ...args) {
  const { code, stdout, log } = await sidefetch(['apps', ...args], env)
  assert.equal(code, 0, log)
  return stdout
}

/** An app as `{ appId, key, secret, settings }`, from its environment block. */
export function appFrom(block) {
  const settings = Object.fromEntries([...block.matchAll(/^(SIDEFETCH_\w+)=(.*)$/gm)].map(([, name, value]) => [name, value]))
  return { appId: settings.SIDEFETCH_APP_ID, key: settings.SIDEFETCH_KEY, secret: settings.SIDEFETCH_SECRET, settings }
}

/**
 * A `deployment` on `database`, with one gateway unless told. `apps` maps names to the flags of `apps create`, and
 * `config` may be a function of them. Adds `database`, `apps` (with the operator's as `own`), `admin(...args)` and `as(app)`.
 */
export async function hosting(t, database, { apps: wanted = {}, config, env, ...options } = {}) {
  const settings = { SIDEFETCH_DATABASE_URL: database.url }
  const apps = {}
  for (const [name, flags] of Object.entries(wanted)) apps[name] = appFrom(await appsCommand(settings, 'create', name, ...flags))
  const site = await deployment(t, {
    gateways: 1,
    config: typeof config === 'function' ? config(apps) : config,
    env: { ...settings, ...env },
    ...options,
  })
  for (const gateway of site.gateways) {
    await until('the apps to be read', async () => (await gateway.status('/poll/nobody/page')) === 404)
  }
  return Object.assign(site, {
    database,
    apps: { ...apps, own: { appId: site.appId, key: site.key, secret: site.secret } },
    admin: (...args) => appsCommand({ ...settings, SIDEFETCH_URL: site.url }, ...args),
    as: (app, gateway = site.gateways[0]) => client(t, site, app, gateway),
  })
}

/** Every route of one gateway, with one app's credentials. */
function client(t, site, app, gateway) {
  const api = (path, body) => site.api(path, body, { gateway, secret: app.secret })
  return {
    api,
    pusher: serverSdk(app, gateway),
    /** The record that answers a request. */
    fetch: async (request) => (await api('/v1/fetch?wait=20', request)).json,
    /** The status of a call that queues nothing: 202 for a good secret. */
    status: async () => (await api('/v1/fetch?publish=false', { url: gateway.url })).status,
    longPoll: (channel) => fetch(`${gateway.url}/poll/${app.key}/${channel}`, { signal: AbortSignal.timeout(40_000) }),
    async listen(channel) {
      const socket = await connect(t, gateway, { key: app.key })
      await socket.subscribe(channel)
      return socket
    },
  }
}

/** The status of a call by Pusher's library, which rejects for any but 200. */
export const statusOf = (call) => call.then(({ status }) => status, ({ status }) => status)

/**
 * Declares a suite's tests twice. `body(host, { kind, newDatabase })` gets a `hosting` on a new database. SQLite goes
 * with embedded `serve` and PostgreSQL with RabbitMQ and memcached, unless a test passes `embedded`.
 */
export function describeOnBothDatabases(name, body, { concurrency = 4 } = {}) {
  describe(name, { concurrency: true }, () => {
    let server
    after(async () => (await server)?.stop())
    const kinds = { SQLite: async () => sqliteDatabase(), PostgreSQL: async () => (await (server ??= postgres())).createDatabase() }
    for (const [kind, newDatabase] of Object.entries(kinds)) {
      const host = async (t, { database, ...options } = {}) => hosting(t, database ?? (await newDatabase()), { embedded: kind === 'SQLite', ...options })
      describe(`on ${kind}`, { concurrency }, () => body(host, { kind, newDatabase }))
    }
  })
}

/** Keeps its cookie and sends forms as a browser would. A page is `{ status, location, headers, html }`. */
export class Visitor {
  cookie

  constructor(gateway, headers = {}) {
    Object.assign(this, { gateway, headers })
  }

  async #send(path, { headers, ...options }) {
    const given = Object.entries({ cookie: this.cookie, ...this.headers, ...headers }).filter(([, value]) => value !== undefined)
    const response = await fetch(new URL(path, this.gateway.url), { ...options, headers: given, redirect: 'manual', signal: AbortSignal.timeout(60_000) })
    this.cookie = response.headers.getSetCookie()[0]?.split(';')[0] ?? this.cookie
    return { status: response.status, location: response.headers.get('location'), headers: response.headers, html: await response.text() }
  }

  get(path) {
    return this.#send(path, {})
  }

  post(path, fields = {}, headers = {}) {
    return this.#send(path, { method: 'POST', body: new URLSearchParams(fields), headers: { origin: this.gateway.url, ...headers } })
  }

  signUp(email, fields) {
    return this.post('/account/sign-up', { email, password: PASSWORD, ...fields })
  }

  signIn(email, password = PASSWORD) {
    return this.post('/account/sign-in', { email, password })
  }

  async isSignedIn() {
    return (await this.get('/account')).status === 200
  }

  /** Resolves to the app, with the `path` of its page. */
  async createApp(name, hosts = '') {
    const { status, location, html } = await this.post('/account', { name, hosts })
    assert.equal(status, 303, html)
    return this.appAt(location)
  }

  async appAt(path) {
    return { ...appFrom((await this.get(path)).html.match(/<pre id="environment">([^<]*)/)[1]), path }
  }
}

/** The token in a link that `apps invite` or `apps reset-password` printed. */
export const tokenIn = (link) => new URL(link).searchParams.get('invitation')

/** A visitor who has signed up by invitation. */
export async function owner(site, email = 'ada@example.com') {
  const visitor = new Visitor(site.gateways[0])
  const { status, html } = await visitor.signUp(email, { invitation: tokenIn(await site.admin('invite')) })
  assert.equal(status, 303, html)
  return visitor
}

/** The rows of a CSV text with no line breaks in its cells, as objects. */
export function csvRows(text) {
  const cells = (line) => [...line.matchAll(/(?:^|,)(?:"((?:[^"]|"")*)"|([^,]*))/g)].map(([, quoted, bare]) => quoted?.replaceAll('""', '"') ?? bare)
  const [names, ...rows] = text.trimEnd().split('\n').map(cells)
  return rows.map((row) => Object.fromEntries(row.map((cell, index) => [names[index], cell])))
}

/** An app's counts over all days, so that midnight fails no test. */
export async function usageOf(site, app) {
  const rows = csvRows(await site.admin('usage')).filter((row) => row.app_id === app.appId)
  const total = (name) => [name, rows.reduce((sum, row) => sum + Number(row[name]), 0)]
  return Object.fromEntries(['requests', 'queued', 'events', 'connections', 'refused'].map(total))
}
