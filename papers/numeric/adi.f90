! Heat flow in a plate of uneven material, by Peaceman and Rachford's alternating directions.
! Each half step solves a tridiagonal system for every line of the grid.
program adi
  implicit none
  real(8), allocatable :: u(:, :), half(:, :), r(:, :), rhs(:), upper(:)
  integer :: n, step, i, j

  n = size_argument(50)
  u = random_matrix(n, n, 1)
  r = random_matrix(n, n, 2)
  half = u
  allocate (rhs(n), upper(n))
  do step = 1, 100
    !$omp parallel do private(rhs, upper)
    do j = 2, n - 1
      rhs = u(:, j) + r(:, j)*(u(:, j - 1) - 2*u(:, j) + u(:, j + 1))
      call solve_line(r(:, j), rhs, upper, half(:, j))
    end do
    !$omp parallel do private(rhs, upper)
    do i = 2, n - 1
      rhs = half(i, :) + r(i, :)*(half(i - 1, :) - 2*half(i, :) + half(i + 1, :))
      call solve_line(r(i, :), rhs, upper, u(i, :))
    end do
  end do
  print *, sum(u)
contains
  ! The Thomas algorithm. The two ends of x stay as they are.
  subroutine solve_line(r, rhs, upper, x)
    real(8), intent(in) :: r(:)
    real(8), intent(inout) :: rhs(:), x(:)
    real(8), intent(out) :: upper(:)
    real(8) :: pivot
    integer :: k
    upper(1) = 0
    rhs(1) = x(1)
    do k = 2, size(x) - 1
      pivot = 1 + 2*r(k) - r(k)*upper(k - 1)
      upper(k) = r(k)/pivot
      rhs(k) = (rhs(k) + r(k)*rhs(k - 1))/pivot
    end do
    do k = size(x) - 1, 2, -1
      x(k) = rhs(k) + upper(k)*x(k + 1)
    end do
  end subroutine

  include 'support.inc'
end program
