# frozen_string_literal: true

require "test_helper"
require "sidefetch"

class ConfigurationTest < Minitest::Test
  SERVERS = { "CLOUDAMQP_URL" => "amqp://127.0.0.1", "MEMCACHIER_SERVERS" => "127.0.0.1", "AMQP_URL" => "" }.freeze

  def test_the_environment_chooses_the_transport
    secret = { "SIDEFETCH_SECRET" => "secret" }

    assert_kind_of Sidefetch::Transports::Direct, transport(SERVERS)
    assert_kind_of Sidefetch::Transports::Http, transport(secret.merge("MEMCACHE_SERVERS" => "127.0.0.1"))
    assert_kind_of Sidefetch::Transports::Http, transport(SERVERS.merge(secret, "SIDEFETCH_TRANSPORT" => "http"))
  end

  def test_a_bad_setting_is_named_and_its_password_is_not_shown
    { "SIDEFETCH_POLL_FALLBACK" => "10", "SIDEFETCH_TIMEOUT" => "0s", "MEMCACHE_TLS" => "sure",
      "SIDEFETCH_TRANSPORT" => "pigeon", "SIDEFETCH_HINTS" => "smoke", "AMQP_URL" => "amqp://u:canary/@host",
      "PUSHER_URL" => "https://k:canary@host/" }.each do |name, value|
      error = assert_raises(Sidefetch::ConfigurationError) { transport(SERVERS.merge(name => value)) }

      assert_includes error.message, name
      refute_includes error.full_message, "canary"
    end
    assert_match(/SIDEFETCH_SECRET/, assert_raises(Sidefetch::ConfigurationError) { transport({}) }.message)
  end

  def test_an_app_with_a_pusher_of_its_own_can_listen_on_the_gateway
    env = { "PUSHER_URL" => "https://key:secret@pusher.example/apps/1", "SIDEFETCH_HINTS" => "gateway" }
    connection = Sidefetch::BrowserConnection.new(Sidefetch::Configuration.new(env))

    assert_equal "http://127.0.0.1:6001", connection.to_h["url"]
  end

  def test_browsers_are_sent_to_the_public_url_or_to_pusher
    env = { "SIDEFETCH_PUBLIC_URL" => "https://push.example/a/", "SIDEFETCH_POLL_FALLBACK" => "1.5s" }

    assert_equal({ "key" => "sidefetch", "url" => "https://push.example/a", "fallback" => 1500 }, connection(env).to_h)
    assert_equal %w[http://127.0.0.1:6001 ws://127.0.0.1:6001], connection({}).origins
    { "https://k:s@api-eu.pusher.com" => "wss://ws-eu.pusher.com", "http://k:s@push:81" => "ws://push:81",
      "http://k:s@api.pusherapp.com" => "wss://ws.pusherapp.com" }.each do |api, socket|
      assert_equal({ "key" => "k", "socketUrl" => socket, "fallback" => 10_000 },
                   connection("PUSHER_URL" => "#{api}/apps/3").to_h)
    end
  end

  def test_unicode_white_space_is_trimmed_in_any_locale
    %w[UTF-8 US-ASCII BINARY].each do |encoding|
      env = { "SIDEFETCH_SECRET" => "\u00A0sé cret\u3000", "SIDEFETCH_KEY" => "\u2003" }
      config = Sidefetch::Configuration.new(env.transform_values { String.new(_1, encoding:) })

      assert_equal ["sé cret", "sidefetch"], [config.secret, config.key]
    end
  end

  private

  def transport(env) = Sidefetch::Transports.build(Sidefetch::Configuration.new(env))

  def connection(env) = Sidefetch::BrowserConnection.new(Sidefetch::Configuration.new(env))
end
