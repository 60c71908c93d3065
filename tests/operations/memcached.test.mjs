import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { certificates } from '../support/certificates.mjs'
import { deployment } from '../support/deployment.mjs'
import { assertDoctorBlames, assertDoctorPasses, assertServes, memcachedFor, memcachedWithLogin, memcachier } from './support.mjs'

const [USER, PASSWORD] = ['operator', 'memcached-password-canary']

async function overTls(t) {
  const { caFile, certFile, keyFile } = await certificates()
  const { address } = await memcachedFor(t, ['-Z', '-o', `ssl_chain_cert=${certFile},ssl_key=${keyFile}`])
  return { MEMCACHE_SERVERS: address, MEMCACHE_TLS: 'true', SSL_CERT_FILE: caFile }
}

describe('memcached over TLS', { concurrency: true }, () => {
  test('a worker and a gateway store and read through it', async (t) => {
    const site = await deployment(t, { gateways: 1, env: await overTls(t) })

    await assertServes(t, site)
    await assertDoctorPasses(site)
  })

  test('a certificate from an authority that is not trusted is refused', async (t) => {
    const site = await deployment(t, { workers: 0, env: await overTls(t) })

    await assertDoctorBlames(site, { SSL_CERT_FILE: (await certificates()).caFile }, /certificate/)
  })

  test('`doctor` names MEMCACHE_TLS when the server wants TLS and it is off', async (t) => {
    const site = await deployment(t, { workers: 0, env: await overTls(t) })

    await assertDoctorBlames(site, { MEMCACHE_TLS: undefined }, /MEMCACHE_TLS/)
  })
})

for (const [name, prefix, startServer] of [["memcached's own login", 'MEMCACHE', memcachedWithLogin], ["MemCachier's login", 'MEMCACHIER', memcachier]]) {
  const login = (user, password) => ({ [`${prefix}_USERNAME`]: user, [`${prefix}_PASSWORD`]: password })
  async function deploy(t, options) {
    const { address } = await startServer(t, USER, PASSWORD)
    return deployment(t, { ...options, env: { MEMCACHE_SERVERS: address, ...login(USER, PASSWORD) } })
  }

  describe(name, { concurrency: true }, () => {
    test('a worker and a gateway log in, and do not print the password', async (t) => {
      const site = await deploy(t, { gateways: 1 })

      await assertServes(t, site)
      assert.doesNotMatch(site.log + (await assertDoctorPasses(site)), /canary/)
    })

    test('`doctor` names a wrong password, and does not print it', async (t) => {
      const site = await deploy(t, { workers: 0 })

      const output = await assertDoctorBlames(site, login(USER, 'wrong-canary'), new RegExp(`${prefix}_PASSWORD.*refused`))
      assert.doesNotMatch(output, /canary/)
    })

    test('`doctor` says when the server wants a login and none is set', async (t) => {
      await assertDoctorBlames(await deploy(t, { workers: 0 }), login(), /wants a user name and password/)
    })

    test('a server without logins does not keep the password', async (t) => {
      const site = await deployment(t, { gateways: 1, env: login(USER, PASSWORD) })

      await assertServes(t, site)
      assert.equal((await site.memcached.getMany(['login', USER])).size, 0)
    })
  })
}
