# frozen_string_literal: true

require "rails_helper"
require "action_view/testing/resolvers"
require "devise"

TestApp.config.eager_load = false
Devise.setup { |config| config.secret_key = "test" }

# As much of a model as Devise needs, with no database.
Account = Struct.new(:id) do
  def self.serialize_into_session(account) = [account.id]

  def self.serialize_from_session(id) = new(id)

  def self.devise(*) = nil

  def self.devise_modules = []

  def self.authentication_keys = []

  def self.http_authenticatable = false

  def self.devise_modules_hook! = yield

  def timedout?(last_request_at) = last_request_at && last_request_at < 30.minutes.ago

  def remember_me? = false
end
class User < Account; end
class Admin < Account; end

TestApp.initialize!

class ApplicationController < ActionController::Base
  self.view_paths = [ActionView::FixtureResolver.new("t/_name.html.erb" => "<%= (current_user||current_admin)&.id %>")]
  before_action :authenticate_user!, except: %i[front enter leave]

  def hole = render(inline: '<%= sidefetch "https://api.example.com/", partial: "t/name" %>')
end

class PagesController < ApplicationController
  def front = hole

  def enter
    sign_in(params[:admin] ? Admin.new(params[:admin]) : User.new(params[:user]))
    head :ok
  end

  def leave
    sign_out(params[:scope].to_sym)
    head :ok
  end
end

class AdminController < ApplicationController
  skip_before_action :authenticate_user!
  before_action :authenticate_admin!
end

class LoginsController < DeviseController
  def new = hole
end

TestApp.routes.draw do
  devise_for :users, :admins
  devise_scope(:user) { get "login", to: "logins#new" }
  %w[front hole enter leave].each { |action| get action, to: "pages##{action}" }
  get "admin", to: "admin#hole"
end
require "devise/hooks/timeoutable"

class DeviseTest < ActionDispatch::IntegrationTest
  include Sidefetch::TestHelpers

  def waiting(path)
    stub_sidefetch_pending(/example/)
    get path
    stub_sidefetch(/example/)
    response.body
  end

  def filled(html) = poll_sidefetch(html).first["html"]

  test "a visitor's hole fills on a page that except: leaves open, and on one of Devise's own" do
    %w[/front /login].each { |path| assert_equal "", filled(waiting(path)) }
  end

  test "a visitor's hole fills after a sign-in from another tab" do
    html = waiting("/front")
    get "/enter?user=ann"

    assert_equal "ann", filled(html)
  end

  test "a user's holes fill until sign-out" do
    get "/enter?user=ann"
    open, closed = %w[/front /hole].map { waiting(_1) }

    assert_equal %w[ann ann], [filled(open), filled(closed)]
    get "/leave?scope=user"

    assert_equal [{ "state" => "refused" }], poll_sidefetch(open)
    assert_match "401", assert_raises(Sidefetch::Error) { filled(closed) }.message
  end

  test "a hole of another scope fills until that scope signs out" do
    get "/enter?admin=root"
    html = waiting("/admin")

    assert_equal "root", filled(html)
    get "/leave?scope=admin"

    assert_equal [{ "state" => "refused" }], poll_sidefetch(html)
  end

  test "polls do not keep a session from timing out" do
    get "/enter?user=ann"
    html = waiting("/hole")

    travel(20.minutes) { assert_equal "ann", filled(html) }
    travel(40.minutes) { assert_match "401", assert_raises(Sidefetch::Error) { filled(html) }.message }
  end

  test "a broadcast, which has no Warden, can hold a hole" do
    stub_sidefetch_pending(/example/)
    html = ApplicationController.render(inline: '<%= sidefetch "https://api.example.com/", partial: "t/name" %>')
    stub_sidefetch(/example/)
    get "/enter?user=ann"

    assert_equal "ann", filled(html)
  end
end
