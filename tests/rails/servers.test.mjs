// The gem's direct transport on the servers that the daemon works with, and through their faults.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { describe, test } from 'node:test'
import { echoService, memcachedFor, memcachedWithLogin, memcachier } from '../operations/support.mjs'
import { certificates } from '../support/certificates.mjs'
import { deployment } from '../support/deployment.mjs'
import { run, scratchDir, start } from '../support/processes.mjs'
import { rabbitmq } from '../support/rabbitmq.mjs'
import { times } from '../support/wait.mjs'
import { gemDir, rubyEnv } from './support.mjs'

const ruby = (script, args) => ['ruby', `-I${gemDir}/lib`, '-rsidefetch', '-e', `$stdout.sync = true; ${script}`, ...args]

/** What the gem gets for 20 new URLs, which is their paths if all is well. */
async function fetchTwenty(t, env, seconds = 30) {
  const [service, paths] = [await echoService(t), times(20, (index) => `/${index}`)]
  const script = `puts Sidefetch.get_many(ARGV, wait: ${seconds}).map { _1.ok? ? _1.text : _1.state }`
  const { stdout, log } = await run(ruby(script, paths.map((path) => service.url(path))), { env: rubyEnv(env) })
  return { served: stdout === `${paths.join('\n')}\n`, log }
}

async function assertGemServed(t, env) {
  const { served, log } = await fetchTwenty(t, env)
  assert.ok(served, log)
  return log
}

describe('the gem reads memcached wherever the daemon writes', { concurrency: 2 }, () => {
  const settings = {
    'without the binary protocol': async (t) => ({ MEMCACHE_SERVERS: (await memcachedFor(t, ['-B', 'ascii'])).address }),
    "behind MemCachier's login": async (t) => {
      const { address } = await memcachier(t, 'ann', 'pass word')
      return { MEMCACHE_SERVERS: address, MEMCACHIER_USERNAME: 'ann', MEMCACHIER_PASSWORD: 'pass word' }
    },
    'with a login in its URL': async (t) => ({ MEMCACHE_SERVERS: `memcached://ann:p%40w@${(await memcachedWithLogin(t, 'ann', 'p@w')).address}` }),
    'over TLS': async (t) => {
      const { caFile, certFile, keyFile } = await certificates()
      const { address } = await memcachedFor(t, ['-Z', '-o', `ssl_chain_cert=${certFile},ssl_key=${keyFile}`])
      return { MEMCACHE_SERVERS: address, MEMCACHE_TLS: '1', SSL_CERT_FILE: caFile }
    },
  }
  for (const [name, make] of Object.entries(settings)) {
    test(name, async (t) => assertGemServed(t, (await deployment(t, { env: await make(t) })).env))
  }

  test('on three servers, and on the two that outlive the third', async (t) => {
    const servers = await Promise.all(times(3, () => memcachedFor(t)))
    const site = await deployment(t, { env: { MEMCACHE_SERVERS: servers.map(({ address }, index) => `${address}:${index + 1}`).join(' ') } })
    await assertGemServed(t, site.env)
    await servers[2].stop()
    assert.match(await assertGemServed(t, site.env), new RegExp(`memcached at ${servers[2].address} is unavailable`))
  })

  test('but not with a wrong password, or a certificate for another name, and it says so', async (t) => {
    const { env } = await deployment(t, { workers: 0 })
    const login = { MEMCACHE_SERVERS: (await memcachedWithLogin(t, 'ann', 'right')).address, MEMCACHE_USERNAME: 'ann', MEMCACHE_PASSWORD: 'canary' }
    const { caFile, certFile, keyFile } = await certificates(['DNS:other.example'])
    const { address } = await memcachedFor(t, ['-Z', '-o', `ssl_chain_cert=${certFile},ssl_key=${keyFile}`])
    const tls = { MEMCACHE_SERVERS: address, MEMCACHE_TLS: 'on', SSL_CERT_FILE: caFile }
    for (const [wrong, cause] of [[login, /password was refused/], [tls, /certificate|hostname/]]) {
      const { log } = await fetchTwenty(t, { ...env, ...wrong, SIDEFETCH_READ_TIMEOUT: '20s' }, 0)
      assert.match(log, cause)
      assert.doesNotMatch(log, /canary/)
    }
  })
})

test('a broker that stops is logged as an outage, and what was asked meanwhile is fetched when it is back', async (t) => {
  const broker = await rabbitmq()
  t.after(broker.close)
  await broker.ctl('eval', 'rabbit_auth_backend_internal:add_user(<<"ann">>, <<"a+b">>, <<>>), rabbit_auth_backend_internal:set_permissions(<<"ann">>, <<"/">>, <<".*">>, <<".*">>, <<".*">>, <<>>).')
  const site = await deployment(t, { amqpUrl: broker.url })
  const [service, stopped] = [await echoService(t), `${scratchDir('broker')}/stopped`]
  const script = `
    puts Sidefetch.get(ARGV[0], wait: 60).text
    sleep 0.05 until File.exist?(ARGV[2])
    puts Sidefetch.get(ARGV[1], wait: 60).text`
  const env = rubyEnv({ ...site.env, AMQP_URL: `amqp://ann:a+b@127.0.0.1:${broker.port}/` })
  const app = start(ruby(script, [service.url('/before'), service.url('/after'), stopped]), { env })
  t.after(() => app.kill())

  await app.until('the first answer', () => app.stdout.includes('/before'))
  await broker.ctl('stop_app')
  fs.writeFileSync(stopped, '')
  await app.until('the outage is logged', () => app.log.includes('RabbitMQ is unavailable'), 4)
  await broker.ctl('start_app')
  assert.equal(await app.exited, 0, app.log)
  assert.equal(app.stdout, '/before\n/after\n')
})

test('the gem needs no Bunny for HTTP, and names it where the direct transport does', async () => {
  const script = `
    Kernel.prepend(Module.new { def require(name) = name.match?(/^(bunny|dalli)/) ? raise(LoadError) : super })
    Sidefetch.client`
  const servers = { AMQP_URL: 'amqp://127.0.0.1', MEMCACHE_SERVERS: '127.0.0.1', SIDEFETCH_SECRET: 'secret' }
  assert.match((await run(ruby(script, []), { env: rubyEnv(servers) })).log, /bundle add bunny.*ConfigurationError/)
  assert.equal((await run(ruby(script, []), { env: rubyEnv({ ...servers, SIDEFETCH_TRANSPORT: 'http' }) })).code, 0)
})
