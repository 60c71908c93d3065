// What the operators' tests share.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'
import { memcached } from '../support/memcached.mjs'
import { freePort } from '../support/ports.mjs'
import { scratchDir } from '../support/processes.mjs'
import { webService } from '../support/service.mjs'

/** A service whose every answer is the path that was asked for, so that a mix-up shows. */
export const echoService = (t) => webService(t, (call) => call.path)

/** Checks that a request to the gateway is fetched, stored and read back. */
export async function assertServes(t, site) {
  const service = await echoService(t)
  const { status, json } = await site.api('/v1/fetch?wait=20', { url: service.url('/served') })
  assert.deepEqual([status, json.body], [200, '/served'])
}

/** Checks that `doctor`, with `env` added, fails one check, and that its line matches. Resolves to the whole output. */
export async function assertDoctorBlames(site, env, pattern) {
  const { code, stdout, log } = await site.cli(['doctor'], env)
  const failures = stdout.split('\n').filter((line) => line.startsWith('FAIL'))
  assert.deepEqual([code, failures.length], [1, 1], log)
  assert.match(failures[0], pattern)
  return log
}

/** Checks that `doctor`, with `env` added, finds nothing wrong. Resolves to its output. */
export async function assertDoctorPasses(site, env) {
  const { code, log } = await site.cli(['doctor'], env)
  assert.equal(code, 0, log)
  return log
}

/** A memcached with extra `args`, until the test ends. */
export async function memcachedFor(t, args) {
  const server = await memcached({ args })
  t.after(server.stop)
  return server
}

/** A memcached that wants its own text login. */
export function memcachedWithLogin(t, user, password) {
  const file = `${scratchDir('login')}/users`
  fs.writeFileSync(file, `${user}:${password}\n`)
  return memcachedFor(t, ['-Y', file])
}

/** A stand-in for MemCachier: a real memcached, behind a door that opens to `set USER` with the password as its value. */
export async function memcachier(t, user, password) {
  const behind = await memcachedFor(t)
  const door = net.createServer((client) => {
    let received = ''
    client.on('error', () => {}).on('data', function readLogin(chunk) {
      received += chunk
      const [command, value, rest] = received.split('\r\n')
      const isSet = command.startsWith('set ')
      if ((isSet ? rest : value) === undefined) return
      client.off('data', readLogin)
      if (!isSet || command.split(' ')[1] !== user || value !== password) return client.end('CLIENT_ERROR unauthenticated\r\n')
      client.write('STORED\r\n')
      client.pipe(net.connect(behind.port, '127.0.0.1').on('error', () => client.destroy())).pipe(client)
    })
  })
  const port = await freePort()
  await once(door.listen(port, '127.0.0.1').unref(), 'listening')
  t.after(() => door.close())
  return { address: `127.0.0.1:${port}` }
}
